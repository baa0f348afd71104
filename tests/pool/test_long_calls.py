"""`checkpoint`, `restore` and `workdir` in a private run and outside any, and `check_resume`."""

import os
import random
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest

import swimpool


@dataclass
class Walker:
    rng: np.random.Generator
    x: float = 0.0
    step: int = 0


def walk(trouble=lambda step: None):
    random.seed(1)
    np.random.seed(2)
    walker = swimpool.restore() or Walker(np.random.default_rng(3))
    while walker.step < 12:
        walker.x += walker.rng.random() + random.random() + np.random.rand()
        walker.step += 1
        swimpool.checkpoint(walker, now=True)
        trouble(walker.step)
    return walker.x


def test_a_call_that_crashes_after_every_step_gives_the_serial_answer(solo):
    assert solo.submit(walk, lambda step: step < 6 and os._exit(1)).result() == walk()


def test_a_retry_goes_on_from_the_state_and_has_the_whole_timeout(solo):
    def trouble(step):
        if step == 3:
            raise ValueError
        time.sleep(1000 * (step == 7))

    # The timeout leaves room for saves to a busy disk.
    assert solo.options(retries=2, timeout=5).submit(walk, trouble).result() == walk()


def test_a_state_that_twice_leads_to_a_crash_gives_way_to_the_one_before(solo, tmp_path):
    def f():
        state = swimpool.restore()
        with open(tmp_path / "seen", "a") as seen:
            print(state, file=seen)
        if state is None:
            swimpool.checkpoint("sound", now=True)
            swimpool.checkpoint("poisoned", now=True)
        return state if state == "sound" else os._exit(1)

    assert solo.submit(f).result() == "sound"
    assert (tmp_path / "seen").read_text().split() == ["None", "poisoned", "poisoned", "sound"]


def test_a_call_that_crashes_without_advancing_is_given_up(solo):
    def f():
        if not swimpool.restore():
            swimpool.checkpoint("half way", now=True)
        os._exit(1)

    with pytest.raises(swimpool.WorkerLost, match="crashed its worker 3 times"):
        solo.submit(f).result()


def test_calls_after_a_resumed_one_draw_other_numbers(solo):
    def f(x):
        drawn = swimpool.restore([])
        while len(drawn) < 4:
            drawn += [random.random(), np.random.rand()]
            if x == 0 and len(drawn) == 2:
                swimpool.checkpoint(drawn, now=True)
                raise ValueError
        return drawn

    drawn = [x for each in solo.options(retries=1).map(f, range(3)) for x in each]
    assert len(set(drawn)) == 12


def test_a_state_that_cannot_be_unpickled_gives_way_but_the_last_is_never_thrown_away(solo):
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    def f(states):
        if found := swimpool.restore():
            return found
        for state in states:
            swimpool.checkpoint(state or Unloadable(), now=True)
        os._exit(1)

    assert solo.submit(f, ["sound", None]).result() == "sound"
    with pytest.raises(ValueError, match="no saved state of this call can be unpickled here"):
        solo.submit(f, [None]).result()


def test_quick_and_equal_calls_each_begin_from_nothing(pool):
    def f(_):
        found = swimpool.restore("nothing"), os.listdir(swimpool.workdir())
        swimpool.checkpoint("mine", now=True)
        (swimpool.workdir() / "mine").touch()
        return found

    assert list(pool.map(f, [0] * 100)) == [("nothing", [])] * 100


def test_the_next_call_does_not_find_itself_in_a_deleted_workdir(solo):
    home = solo.submit(os.getcwd).result()
    solo.submit(lambda: os.chdir(swimpool.workdir())).result()
    assert solo.submit(os.getcwd).result() == home


def test_the_states_and_the_workdir_go_with_the_pool(tmp_path, monkeypatch):
    def f():
        (swimpool.workdir() / "file").touch()
        raise ValueError(swimpool.workdir())

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with swimpool.Pool(1) as pool:
        assert pool.submit(f).exception().args[0].is_relative_to(tmp_path)
    assert os.listdir(tmp_path) == []


def test_two_loops_in_one_call_are_refused_unless_each_is_a_call_of_an_inner_pool(pool):
    with pytest.raises(RuntimeError, match="called twice in one call"):
        pool.submit(lambda: [walk(), walk()]).result()
    inner = pool.submit(lambda: [swimpool.Pool().submit(walk).result() for _ in "ab"])
    assert inner.result() == [walk()] * 2


def test_a_save_that_cannot_be_made_is_explained_and_the_call_goes_on(farm):
    farm.write("""
    import resource, threading

    def unpicklable():
        swimpool.restore()
        swimpool.checkpoint(threading.Lock(), now=True)

    def forgetful():
        swimpool.checkpoint(1, now=True)

    def too_large():
        if state := swimpool.restore():
            return state
        swimpool.checkpoint("small", now=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        swimpool.checkpoint(bytes(200_000), now=True)
        os._exit(1)

    with swimpool.Pool(1) as pool:
        print([pool.submit(f).result() for f in (unpicklable, forgetful, too_large)])
    """)
    script = farm.start(SWIMPOOL_RUN=None)
    assert (script.wait(), script.out) == (0, "[None, None, 'small']\n")
    assert "a call of unpicklable cannot pickle its state (TypeError" in script.err
    assert "forgetful uses swimpool.checkpoint but has not used swimpool.restore" in script.err
    assert "too_large goes on without one of its saves: File too large" in script.err


def test_outside_a_call_each_function_that_asks_gets_an_empty_workdir_of_its_own():
    def helper():
        return swimpool.workdir()

    def f():
        (swimpool.workdir() / "file").touch(exist_ok=False)
        swimpool.checkpoint(threading.Lock(), now=True)
        return swimpool.restore("nothing"), os.listdir(helper())

    assert [f(), f()] == [("nothing", ["file"])] * 2


def test_check_resume_returns_the_result_of_a_sound_function():
    assert swimpool.check_resume(walk) == walk()


def forgets_a_local():
    best, step = 0, swimpool.restore(0)
    while step < 10:
        best, step = max(best, -abs(step - 4) + 5), step + 1
        swimpool.checkpoint(step)
    return {"name": "same", "values": np.array([0, best])}


def forgets_a_global(calls=[]):  # noqa: B006
    for step in range(swimpool.restore(0), 10):
        calls.append(step)
        swimpool.checkpoint(step + 1)
    return len(calls)


def trusts_its_workdir():
    path = swimpool.workdir() / "steps"
    for step in range(swimpool.restore(0), 10):
        with path.open("a") as file:
            file.write(str(step))
        swimpool.checkpoint(step + 1)
    return path.read_text()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (forgets_a_local, r"number 7, forgets_a_local returns .*2.* of .*5.* at \[.values.\]\[1\]"),
        (forgets_a_global, "number 1, forgets_a_global returns 9 in place of 10"),
        (trusts_its_workdir, "returns '01123456789' in place of '0123456789'"),
        (time.time, "never called swimpool.checkpoint"),
    ],
)
@pytest.mark.slow
def test_check_resume_finds_what_a_resumed_call_would_get_wrong(function, message):
    with pytest.raises(AssertionError, match=message):
        swimpool.check_resume(function)


def test_check_resume_is_refused_inside_a_call(pool):
    with pytest.raises(RuntimeError, match="use it in the script"):
        pool.submit(swimpool.check_resume, abs, 1).result()
