"""Limits, resources and locality across peers, and large values."""

import json
import signal
import socket
import time

import pytest

from tests.farm import wait_for


@pytest.mark.parametrize("shared", [False, True])
def test_time_spent_suspended_does_not_count_against_a_timeout(farm, shared):
    farm.write("""
        def f():
            note("began")
            hold("go")
            time.sleep(0.5)  # the peer's chance to end the call
            return "in time"

        with swimpool.Pool() as pool:
            print(pool.options(timeout=4).submit(f).result())
    """)
    run = farm.start(SWIMPOOL_RUN=farm.run if shared else None)
    (began,) = farm.wait_for_notes(1)
    run.signal(signal.SIGSTOP)
    wait_for(lambda: time.time() > began.time + 4.5)
    farm.open("go")
    run.signal(signal.SIGCONT)
    assert (run.wait(), run.out) == (0, "in time\n")


def test_a_retry_goes_to_another_peer(farm):
    farm.write("""
        def f():
            note("tried")
            if first_time("attempt"):
                raise OSError("a bad node")
            return "done"

        with swimpool.Pool() as pool:
            hold("go")
            print(pool.options(retries=1).submit(f).result())
    """)
    farm.start_many(2)
    farm.open("go")
    assert farm.finish() == "done\n"
    assert len({note.element for note in farm.notes()}) == 2


def test_a_call_that_fits_no_live_peer_says_why_and_waits_for_one_that_it_fits(farm):
    farm.write("""
        with swimpool.Pool() as pool:
            large = pool.options(gpus=1).submit(os.getenv, "CUDA_VISIBLE_DEVICES")
            print(pool.submit(abs, -1).result(), flush=True)
            print(large.result())
    """)
    reason = "each call of getenv needs 1 CPU and 1 GPU, which no live peer has"
    seed = farm.start(CUDA_VISIBLE_DEVICES="").says(reason)
    wait_for(lambda: seed.out == "1\n")

    def status_says_why():
        status = farm.command("status", farm.run, "--json")
        status.wait()
        return any(reason in text for text in json.loads(status.out)["waiting"])

    wait_for(status_says_why)
    farm.start(CUDA_VISIBLE_DEVICES="5,6")
    assert farm.finish() == "1\n5\n"
    assert seed.err.count(reason) == 1


TIMED = """
    def f(x):
        note(x)
        time.sleep(float(sys.argv[2]))
        return x

    with swimpool.Pool() as pool:
        results = pool.options(duration=float(sys.argv[1]), errors="return").map(f, range(2))
        print(*results, sep="\\n")
"""


def test_an_element_with_time_for_one_call_runs_one_and_leaves(farm):
    farm.write(TIMED.replace("time.sleep(float(sys.argv[2]))", "time.sleep(5 * first_time('x'))"))
    first = farm.start(100, _SWIMPOOL_TIME_LIMIT=105)
    assert first.wait() == 0
    assert "too little time left" in first.err
    assert list(farm.runs().values()) == [1]
    farm.start(100)
    assert farm.finish() == "0\n1\n"
    assert list(farm.runs().values()) == [1, 1]


def test_a_call_that_fits_no_element_is_reported_and_never_started(farm):
    farm.write(TIMED)
    for _ in range(2):
        element = farm.start(7200, 0, _SWIMPOOL_TIME_LIMIT=3600)
        assert element.wait() == 0
        assert "each call of f is declared to take 7200 s, and no live peer" in element.err
    output = farm.finish([farm.start(7200, 0, _SWIMPOOL_TIME_LIMIT=3600)])
    assert "f(1) is declared to take 7200 s, but no element of this launch began with" in output
    assert not farm.notes()


def test_a_peer_runs_the_calls_whose_data_it_has_first(farm):
    farm.write("""
        with swimpool.Pool() as pool:
            busy = pool.submit(hold, "go")
            view = pool.options(prefer=lambda x: sys.argv[1] if x % 2 else "elsewhere")
            results = view.map(note, range(6))
            pool.submit(abs, 0).cancel()  # which is answered after the peer has all the calls
            note("submitted", "script")
            list(results)
    """)
    farm.start(socket.gethostname().upper() + ".example.org")
    farm.wait_for_notes(1, "script")
    farm.open("go")
    farm.finish()
    assert [int(note.what) for note in farm.notes()] == [1, 3, 5, 0, 2, 4]


def test_other_options_reuse_results_and_retry_what_timed_out(farm):
    script = """
        def f(x):
            note(x)
            if x == 2:
                hold("go")
            return x

        with swimpool.Pool() as pool:
            print(*pool.options({}).map(f, range(4)))
    """
    farm.write(script.format("timeout=1, errors='return'"))
    assert "f(2) ran on" in farm.finish([farm.start()])
    farm.open("go")
    farm.write(script.format("timeout=100, retries=1, memory='1M'"))
    assert farm.finish([farm.start()]) == "0 1 2 3\n"
    assert farm.runs() == {"0": 1, "1": 1, "2": 2, "3": 1}


@pytest.mark.slow
def test_results_of_calls_with_a_handle_are_reused_only_for_an_equal_value(farm):
    farm.write("""
        import numpy as np

        class Model:
            def __init__(self, scale):
                self.tags, self.table = {"a", "b", "c"}, np.full(50_000, scale)
                self.shift = lambda x: x + OFFSET

        def f(model, x):
            note(x)
            return int(model.shift(model.table[x])), type(model) is Model

        OFFSET = int(sys.argv[2])
        with swimpool.Pool() as pool:
            model = pool.put(Model(int(sys.argv[1])))
            print(*pool.map(f, [model] * 2, range(2)))
    """)
    for arguments, value, runs in [
        ((1, 0), 1, 1),
        ((1, 0, "again"), 1, 1),
        ((2, 0), 2, 2),
        ((2, 5), 7, 3),
    ]:
        assert farm.finish([farm.start(*arguments)]) == f"({value}, True) ({value}, True)\n"
        assert farm.runs() == {"0": runs, "1": runs}
