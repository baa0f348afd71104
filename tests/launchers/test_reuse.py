"""What a launch tells of reuse and of warnings, and `--fresh`."""

import json
import os
import shlex
import signal
import time

import pytest

import swimpool
from swimpool.store import resuming
from swimpool.store.fresh import request
from tests.farm import wait_for
from tests.launchers.conftest import directory_at

SCRIPT = """
from swimpool import notices

def f(x):
    note(x)
    return os.urandom(4).hex()

with swimpool.Pool() as pool:
    if is_open("warn") and first_time("warning"):
        notices.warn("mind the gap")
    print(pool.once(time.time), *pool.map(f, range(3)), pool.submit(f, 3).result())
    if is_open("armed"):
        note(1, "end")
        hold("end")
"""


def launch(farm, *options):
    return farm.command("launch", "--on", "local", "-n1", "--run", farm.run, *options, "sweep.py")


def finished(farm, *options):
    command = launch(farm, *options)
    assert command.wait() == 0
    return command


def status(farm, *options):
    command = farm.command("status", *options, farm.run)
    command.wait()
    return json.loads(command.out) if options else " ".join(command.out.split())


def start_and_hold(farm, **variables):
    farm.open("armed")
    seed = farm.start(**variables)
    farm.wait_for_notes(1, "end")
    farm.wait_until_synced()
    return seed


@pytest.mark.slow
def test_a_warning_is_shown_while_the_launch_runs_and_after_a_takeover_but_not_for_the_next(farm):
    farm.write(SCRIPT)
    farm.open("warn")
    seed = start_and_hold(farm)
    wait_for(lambda: status(farm, "--json")["warnings"] == ["mind the gap"], "the warning")
    seed.kill()
    farm.open("end")
    successor = farm.start()
    farm.finish([successor])
    assert "reused" not in successor.err
    assert "warning: mind the gap" in status(farm)
    assert "mind the gap" not in finished(farm).err
    assert status(farm, "--json")["warnings"] == []


def test_a_launch_that_stays_repeats_the_warnings_at_its_end(farm):
    farm.write(SCRIPT)
    farm.open("warn")
    lines = finished(farm).err.splitlines()
    assert lines.count("swimpool: warning: mind the gap") == 2
    assert lines[-1] == "swimpool: warning: mind the gap"


@pytest.mark.slow
def test_reuse_is_told_once_and_fresh_replaces_the_results_for_good(farm):
    farm.write(SCRIPT)
    began = time.time()
    first = finished(farm)
    assert "reused" not in first.err
    farm.write(SCRIPT.replace("range(3)", "range(1, 6)"))
    extended = finished(farm)
    assert extended.err.count("reused") == 1
    assert "reused 3 results of earlier launches, up to " in extended.err
    assert "--fresh" in extended.err
    assert "reused 3 results" in status(farm)
    fields = status(farm, "--json")
    assert fields["reused"] == 3
    assert began < fields["reused_since"] < time.time()

    for _ in range(2):
        before, fresh = extended, finished(farm, "--fresh")
        assert set(fresh.out.split()).isdisjoint(before.out.split())
        assert "reused" not in fresh.err
        assert [call.result for call in swimpool.results(farm.run)] == fresh.out.split()[1:]
        extended = finished(farm)
        assert extended.out == fresh.out


def test_a_takeover_keeps_the_fresh_results(farm):
    farm.write(SCRIPT)
    old = finished(farm)
    farm.open("armed")
    command = launch(farm, "--fresh", "-n2")
    [seed] = farm.wait_for_notes(1, "end")
    farm.wait_until_synced()
    os.killpg(seed.element, signal.SIGKILL)
    farm.open("end")
    assert command.wait() == 0
    assert len(farm.notes("end")) == 2
    assert set(farm.runs().values()) == {2}
    assert set(command.out.split()).isdisjoint(old.out.split())


def test_fresh_outlasts_a_launch_that_never_began_and_is_not_in_the_resume_command(farm):
    farm.write("assert not is_open('broken')\n" + SCRIPT)
    old = finished(farm)
    farm.open("broken")
    assert launch(farm, "--fresh").wait() == 1
    farm.close("broken")
    words = shlex.split(resuming.command(directory_at(farm.run), None).partition("&&")[2])
    assert "--fresh" not in words
    resumed = farm.command(*words[1:])
    assert resumed.wait() == 0
    assert set(resumed.out.split()).isdisjoint(old.out.split())


@pytest.mark.slow
def test_fresh_is_refused_beside_a_live_launch_and_a_request_that_slips_by_is_kept(farm):
    farm.write(SCRIPT)
    seed = start_and_hold(farm)
    refused = launch(farm, "--fresh")
    assert refused.wait() == 1
    assert "swimpool stop" in refused.err
    request(directory_at(farm.run), "late")
    farm.open("end")
    old = farm.finish([seed])
    assert "--fresh has had no effect yet" in status(farm)
    assert set(finished(farm).out.split()).isdisjoint(old.split())


def test_keep_sums_up_a_launch_whose_seed_was_elsewhere(cluster, farm):
    farm.write(SCRIPT)
    finished(farm)
    farm.open("warn")
    options = ("--on", "lsf", "-n1", "--keep", 1, "--run", farm.run, "sweep.py")
    keeper = cluster.install("lsf").start(*options)
    assert keeper.wait() == 0
    reuse, warning = keeper.err.splitlines()[-2:]
    assert reuse.startswith("swimpool: reused 4 results")
    assert warning == "swimpool: warning: mind the gap"


@pytest.mark.slow
def test_a_dry_run_and_a_refused_submission_leave_no_request(cluster, farm):
    farm.write(SCRIPT)
    old = finished(farm)
    finished(farm, "--fresh", "--dry-run")
    cluster.install("lsf").program("bsub", "exit 1")
    assert cluster.start("--on", "lsf", "-n1", "--fresh", "--run", farm.run, "sweep.py").wait() == 1
    assert finished(farm).out == old.out
