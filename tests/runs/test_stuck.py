"""A call that hangs is named, and a script or a worker that is stopped holds nobody up."""

import os
import re
import signal
import sys

import pytest

from swimpool.peer.suspension import STOPPED_LOOKS, StopDetector
from tests.cli.asking import ask, status_when
from tests.farm import wait_for

IMPATIENT = """
import sys
if "swimpool.peer.main" in " ".join(sys.orig_argv):
    import swimpool.peer.monitor, swimpool.stealing.settings
    swimpool.peer.monitor.LOOK_EVERY_S = 0.1
    swimpool.stealing.settings.RECOVERY.least_overdue_s = 0.5
    swimpool.stealing.settings.RECOVERY.overdue_every_s = 0.1
"""
ONE_HANGS = """
import swimpool.script.progress as p; p.FIRST_LINE_S = p.LAST_LINE_S = 0.2

def f(x):
    if x == "hung\\x1b":
        note(os.getpid())
        hold("go")
    return len(x)

with swimpool.Pool(progress=True) as pool:
    print(sum(pool.map(f, ["a", "b", "hung\\x1b"])))
"""
FIRST_ATTEMPT_HANGS = """
def f():
    note(os.getpid())
    if first_time("attempt"):
        hold("go")
    return "done"

with swimpool.Pool() as pool:
    print(pool.submit(f).result())
    hold("end")
"""


@pytest.fixture
def start(farm):
    """Starts an element whose peer looks ten times as often, and has little patience."""
    farm.write(IMPATIENT, "impatient/sitecustomize.py", prelude="")
    return lambda **variables: farm.start(PYTHONPATH=farm.folder / "impatient", **variables)


def worker_of_first_call(farm):
    return int(farm.wait_for_notes(1)[0].what)


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "private"])
def test_a_hung_call_is_named_and_no_time_to_go_is_given(farm, start, shared):
    farm.write(ONE_HANGS)
    peer = start(SWIMPOOL_RUN=farm.run if shared else None).says("overdue: ")
    call = r"f\('hung\\x1b'\)" + r" \[[0-9a-f]{8}-2\]" * shared
    named = rf"overdue: {call} has run for \d+ s on {os.uname().nodename}, while the"
    assert re.search(named, peer.err)
    peer.says("2/3 calls, at least one overdue\n")
    if shared:
        fields = status_when(lambda f: f["overdue"] and "(" in f["overdue"][0]["call"], farm.run)
        [call] = fields["overdue"]
        assert call.keys() == {"call", "host", "element", "seconds", "longest_s"}
        assert call["seconds"] > 5 * call["longest_s"]
        assert fields["calls_per_s"] > 0
        assert fields["seconds_left"] is None
        shown = ask("status", farm.run).stdout
        assert re.search(named, shown)
        assert "to go" not in shown
    farm.open("go")
    assert (peer.wait(), peer.out, peer.err.count("overdue: ")) == (0, "7\n", 1)
    assert not shared or "overdue" not in ask("status", farm.run).stdout


def test_an_heir_takes_over_from_a_stopped_script_which_then_leaves_in_peace(farm, start):
    farm.write(FIRST_ATTEMPT_HANGS)
    seed = start().joined()
    farm.wait_for_notes(1)
    heir = start().joined()
    os.kill(seed.pid, signal.SIGSTOP)
    seed.says(f"(process {seed.pid}) is stopped")
    farm.open("end")
    assert farm.finish([heir]) == heir.out == "done\n"
    os.kill(seed.pid, signal.SIGCONT)
    assert (farm.finish([seed]), seed.out) == ("done\n", "")


def test_a_lone_script_that_is_stopped_goes_on_when_it_wakes(farm, start):
    farm.write(FIRST_ATTEMPT_HANGS)
    seed = start()
    farm.wait_for_notes(1)
    os.kill(seed.pid, signal.SIGSTOP)
    seed.says("counts as suspended")
    farm.open("go")
    farm.open("end")
    os.kill(seed.pid, signal.SIGCONT)
    assert (farm.finish([seed]), seed.term, len(farm.notes())) == ("done\n", 1, 1)


def test_a_script_that_is_killed_while_stopped_leaves_no_process_behind(farm, start):
    farm.write(FIRST_ATTEMPT_HANGS)
    seed = start()
    farm.wait_for_notes(1)
    os.kill(seed.pid, signal.SIGSTOP)
    seed.says("counts as suspended")
    seed.process.kill()
    wait_for(lambda: not seed.alive and not seed.processes(), "the peer and its worker to end")


def test_the_call_of_a_stopped_worker_runs_elsewhere_and_counts_as_no_crash(farm, start):
    farm.write(FIRST_ATTEMPT_HANGS)
    seed = start()
    worker = worker_of_first_call(farm)
    other = start().joined()
    os.kill(worker, signal.SIGSTOP)
    seed.says(f"(process {worker}) is stopped")
    wait_for(lambda: seed.out == "done\n")
    assert [note.element for note in farm.notes()] == [seed.pid, other.pid]
    os.kill(worker, signal.SIGCONT)
    wait_for(lambda: worker not in [p.pid for p in seed.processes()], "the idle copy to be ended")
    farm.open("end")
    assert farm.finish() == "done\n"
    assert "was killed" not in seed.err


@pytest.mark.parametrize(("shared", "workers"), [(True, 1), (False, 2)], ids=["alone", "private"])
def test_a_stopped_worker_that_nobody_replaces_finishes_its_call(farm, start, shared, workers):
    farm.write(FIRST_ATTEMPT_HANGS)
    peer = start(SWIMPOOL_RUN=farm.run if shared else None, SWIMPOOL_MAX_WORKERS=workers)
    worker = worker_of_first_call(farm)
    os.kill(worker, signal.SIGSTOP)
    peer.says(f"(process {worker}) is stopped")
    os.kill(worker, signal.SIGCONT)
    farm.open("go")
    farm.open("end")
    assert (peer.wait(), peer.out, len(farm.notes())) == (0, "done\n", 1)


def test_the_calls_of_a_private_run_go_on_while_its_script_is_stopped(farm, start):
    farm.write("""
    def f(x):
        note(x)
        hold("go")
        time.sleep(0.2)

    with swimpool.Pool() as pool:
        results = pool.map(f, range(8))
        assert pool.submit(abs, 0).cancel()  # the answer shows that the peer has the calls
        os.kill(os.getpid(), signal.SIGSTOP)
        print(len(list(results)))
    """)
    peer = start(SWIMPOOL_RUN=None)
    script = StopDetector(peer.pid)
    wait_for(script.look)
    farm.open("go")
    farm.wait_for_notes(8)
    os.kill(peer.pid, signal.SIGCONT)
    assert (peer.wait(), peer.out, peer.err) == (0, "8\n", "")


def test_a_process_that_runs_between_its_stops_is_not_stopped(farm):
    code = "import os, signal\nwhile True: print(flush=True); os.kill(os.getpid(), signal.SIGSTOP)"
    throttled = farm.spawn(sys.executable, "-c", code)
    detector = StopDetector(throttled.pid)
    for _ in range(2 * STOPPED_LOOKS):
        os.waitpid(throttled.pid, os.WUNTRACED)
        assert not detector.look()
        throttled.signal(signal.SIGCONT)
    wait_for(detector.look)
    throttled.kill()
    assert not detector.look()
