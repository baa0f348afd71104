"""A peer works only for the run that it has joined, whatever becomes of the directory."""

import shutil
import signal

import pytest

from tests.farm import wait_for

SWEEP = """
def f(x):
    note(x)
    hold(sys.argv[1])
    return x

with swimpool.Pool() as pool:
    answer = pool.output("answer.txt")
    total = sum(pool.map(f, range(4)))
    answer.write_text(sys.argv[1])
    print(sys.argv[1], total)
"""

# The old script writes all the time, to a path that it got before the run was deleted.
RESTLESS = """
import contextlib
pool = swimpool.Pool()
answer = pool.output("answer.txt")
for x in range(10**6):
    pool.submit(note, x, "old")
    print("old")
    with contextlib.suppress(OSError):
        answer.write_text("old")
    time.sleep(0.01)
"""

BLIND_TO_PEERS = """
import os

def stat(path, *arguments, real=os.stat, **options):
    return real(str(path) + "-hidden" if "/peers/" in str(path) else path, *arguments, **options)

os.stat = stat
"""


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_old_elements_that_wake_in_a_new_run_write_nothing_and_leave(farm):
    farm.write(RESTLESS)
    old = farm.start_many(2)
    farm.wait_for_notes(5, "old")
    for element in old:
        element.signal(signal.SIGSTOP)
    shutil.rmtree(farm.run)
    farm.write(SWEEP)
    new = farm.start("new")
    farm.wait_for_notes(1)
    new.signal(signal.SIGSTOP)
    wait_for(lambda: all(process.status() == "stopped" for process in new.processes()))
    before = snapshot(farm.run)
    for element in old:
        element.signal(signal.SIGCONT)
    for element in old:
        assert element.wait() != 0
        assert f"{farm.run} was deleted, and another run has begun there" in element.err
    assert snapshot(farm.run) == before
    new.signal(signal.SIGCONT)
    farm.open("new")
    assert farm.finish([new]) == "new 6\n"
    assert (farm.run / "answer.txt").read_text() == "new"


def test_an_element_whose_run_is_gone_leaves_and_does_not_make_it_again(farm):
    farm.write(RESTLESS)
    seed = farm.start()
    farm.wait_for_notes(5, "old")
    farm.run.rename(farm.folder / "moved")
    assert seed.wait() != 0
    assert f"{farm.run} was deleted or moved" in seed.err
    assert not farm.run.exists()


@pytest.mark.slow
def test_an_element_on_a_copy_of_a_live_run_leaves_and_its_advice_works(farm):
    farm.write(SWEEP)
    seed = farm.start("go")
    farm.wait_for_notes(1)
    copy = shutil.copytree(farm.run, farm.folder / "copy")
    stray = farm.start("go", SWIMPOOL_RUN=copy)
    assert stray.wait() != 0
    assert f"{copy} is a copy of a run that is still at work, in {farm.run}" in stray.err
    assert f"delete {copy}/_swimpool/credentials" in stray.err

    (farm.folder / "link").symlink_to(farm.run)  # another path is no copy
    heir = farm.start("go", SWIMPOOL_RUN=farm.folder / "link").joined()
    (copy / "_swimpool/credentials").unlink()
    own = farm.start("go", SWIMPOOL_RUN=copy).says("is the seed")
    farm.open("go")
    assert farm.finish([seed, heir, own]) == (copy / "stdout").read_text() == "go 6\n"


def test_a_launcher_whose_run_was_begun_again_does_not_take_that_for_its_own(farm):
    farm.write(SWEEP)
    old = farm.command("launch", "--on", "local", "-n", 1, "--run", farm.run, "sweep.py", "old")
    farm.wait_for_notes(1)
    old.signal(signal.SIGSTOP)
    farm.run.rename(farm.folder / "moved")
    farm.open("new")
    assert farm.finish([farm.start("new")]) == "new 6\n"
    old.signal(signal.SIGCONT)
    assert old.wait() == 1
    assert f"Error: the run in {farm.run} was deleted" in old.err


def test_an_element_whose_file_the_seed_cannot_see_is_not_taken_for_a_copys(farm):
    farm.write(SWEEP)
    blind = farm.write(BLIND_TO_PEERS, "blind/sitecustomize.py", prelude="")
    seed = farm.start("go", PYTHONPATH=blind.parent).says("is the seed")
    stays = farm.start("go").says("although the seed did not find")
    farm.open("go")
    assert farm.finish([seed, stays]) == "go 6\n"
