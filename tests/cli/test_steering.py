"""The commands beside real peers that die, are stopped and are started again."""

import json
import os
import signal

import pytest

from tests.cli.asking import ask, ask_json, status_when
from tests.farm import wait_for
from tests.runs.test_no_directory import SECRET, Listed
from tests.runs.test_takeover import ANSWER, SWEEP, is_safe, running

FIRST_LINE = ANSWER.splitlines(keepends=True)[0]


@pytest.mark.slow
def test_a_run_is_followed_through_a_takeover_a_stop_and_a_resumption(farm):
    farm.write(SWEEP)
    peers = farm.start_many(3)
    running(farm, peers)
    following, waiting = farm.command("output", "-f"), farm.command("wait", "--json")
    fields = status_when(lambda f: sum(len(p["running"]) for p in f["peers"]) == 3, farm.run)
    assert (fields["state"], fields["done"], fields["left"]) == ("running", 20, 40)
    assert [peer["role"] for peer in fields["peers"]] == ["seed", "heir", "heir"]
    assert len(ask_json("status", farm.run, "--host", fields["peers"][0]["host"])["peers"]) == 3
    so_far = ask("results", farm.run)
    assert so_far.stdout == "".join(f"quick({x}) = {x * x}\n" for x in range(20))
    assert "leaves out 40 calls with no result yet" in so_far.stderr

    wait_for(lambda: following.out)
    waiting.says("waiting for run to end")
    farm.seed().kill()
    assert ask("status", farm.run).exit_code == 3  # the takeover is not taken for the end
    status_when(lambda f: len(f["peers"]) == 2, farm.run)
    survivors = [peer for peer in peers if peer.alive]
    stopped = ask("stop", farm.run)
    assert [peer.wait() for peer in survivors] == [0, 0]
    wait_for(lambda: not any(peer.processes() for peer in peers), "their calls to be interrupted")
    assert (following.wait(), following.out) == (5, FIRST_LINE)
    assert (waiting.wait(), json.loads(waiting.out)["state"]) == (5, "stopped")
    assert "has stopped already" in ask("stop", farm.run).stderr

    farm.open("go")
    resumed = farm.spawn("sh", "-c", stopped.stderr.partition("This resumes it: ")[2])
    assert (resumed.wait(), resumed.out) == (0, ANSWER)
    assert ask("output", farm.run).stdout == ask("output", "-f", farm.run).stdout == ANSWER
    assert all(farm.runs()[str(x)] == 1 for x in range(20))
    report = ask_json("report", farm.run)
    assert (report["done"], report["peers"], report["peers_lost"]) == (60, 4, 1)
    assert [(t["new_launch"], t["reused"]) for t in report["takeovers"]] == [
        (False, 20),
        (True, 20),
    ]
    assert {r["why"]: r["calls"] for r in report["repeated"]} == {"peer_lost": 1, "run_ended": 2}


def test_when_the_array_is_used_up_status_gives_the_command_that_resumes(farm, monkeypatch):
    monkeypatch.setattr("swimpool.views.status.TAKEOVER_S", 1.0)
    farm.write(SWEEP)
    launch = farm.command("launch", "--on", "local", "-n", "1", "--cpus", "1", "sweep.py")
    element = farm.wait_for_notes(21)[-1].element
    [farm.run] = (farm.folder / ".swimpool").iterdir()
    is_safe(farm)
    status_when(lambda f: f["left"] == 40, farm.run)
    os.killpg(element, signal.SIGKILL)
    assert launch.wait() == 4
    shown = ask("status", farm.run)
    assert (shown.exit_code, shown.stdout.split()[0]) == (4, "incomplete")
    assert "20 done, 0 failed, 40 left\n" in shown.stdout
    assert ask("output", farm.run).stdout == FIRST_LINE
    farm.open("go")
    resumed = farm.spawn("sh", "-c", shown.stdout.splitlines()[-1], cwd="/")
    assert (resumed.wait(), resumed.out) == (0, ANSWER)
    assert ask("wait", farm.run).exit_code == 0


@pytest.mark.parametrize(("argument", "shown"), [("same", "begun\n"), ("other", "")])
def test_a_seed_that_has_printed_nothing_hides_only_another_launchs_output(farm, argument, shown):
    farm.write("""
        with swimpool.Pool():
            if first_time("seed"):
                print("begun", flush=True)
            note("led")
            hold("go")
    """)
    first = farm.start("same")
    wait_for(lambda: farm.notes() and ask("output", farm.run).stdout)
    first.kill()
    farm.start(argument)
    farm.wait_for_notes(2)
    assert ask("output", farm.run).stdout == shown


def test_a_benched_peers_traceback_is_shown_once(farm):
    farm.write("""
    def need_gpu():
        if "GPU" not in os.environ:
            raise RuntimeError("no GPU " + "here")

    def f(x):
        hold("go")

    with swimpool.Pool(initializer=need_gpu) as pool:
        list(pool.map(f, range(100)))
    """)
    farm.start(GPU=1).joined()
    farm.start_many(2)
    status_when(lambda f: [group["peers"] for group in f["benched"]] == [2], farm.run)
    farm.open("go")
    farm.finish()
    for command in ("status", "failures"):
        shown = ask(command, farm.run)
        assert (shown.exit_code, shown.stdout.count("RuntimeError: no GPU here")) == (0, 1)
    assert "2 peers could not load f on" in shown.stdout


def test_results_are_those_of_the_latest_launch_unless_all_are_asked_for(farm):
    for factor in (2, 3):
        farm.write(f"def f(x): return {factor} * x\nprint(swimpool.Pool().submit(f, 1).result())")
        farm.finish([farm.start()])
    latest = ask("results", farm.run)
    assert (latest.stdout, "1 call of earlier launches" in latest.stderr) == ("f(1) = 3\n", True)
    assert ask("results", farm.run, "--all-launches").stdout == "f(1) = 2\nf(1) = 3\n"
    assert ask("output", farm.run).stdout == "3\n"


def test_timeouts_retries_and_values_that_resist_an_export_are_shown_for_what_they_are(farm):
    farm.write("""
    import numpy as np

    class Field(np.ndarray):
        pass

    def make(what):
        return 10**5000 if what == "number" else np.zeros(2).view(Field)

    with swimpool.Pool() as pool:
        list(pool.map(make, ["number", "field"]))
        pool.options(timeout=0.2, retries=1).submit(hold, "never").exception()
    """)
    farm.finish([farm.start()])
    exported = farm.command("results", "--csv")
    assert exported.wait() == 0
    header, number, field = exported.out.splitlines()
    assert (header, number) == ("function,arg1,result", "make,number,1" + "0" * 5000)
    assert field.startswith("make,field,Unreadable(why=")
    [group] = ask_json("failures", farm.run)["calls"]
    assert group["cases"][0]["call"] == "hold('never')"
    assert group["traceback"].startswith("TimeoutError: the call ran on")
    assert ask_json("report", farm.run)["repeated"] == [
        {"why": "failed", "calls": 1, "seconds": 0.2}
    ]


@pytest.mark.slow
def test_with_no_directory_the_peers_are_asked(farm):
    farm.write(SWEEP)
    listed = Listed(farm, 2)
    peers = [listed.start().joined() for _ in range(2)]
    running(farm, peers)

    def command(*words, secret=SECRET):
        joining = {"SWIMPOOL_SECRET": secret, "SWIMPOOL_JOIN": ",".join(listed.places)}
        return farm.command(*words, "mdns://swimpool", **joining)

    waiting, status = command("wait"), command("status", "--json")
    unkeyed = command("stop", secret=None)
    assert status.wait() == 3
    fields = json.loads(status.out)
    assert (fields["done"], fields["left"], len(fields["peers"])) == (20, 40, 2)
    assert (unkeyed.wait(), "SWIMPOOL_SECRET" in unkeyed.err) == (2, True)
    waiting.says("waiting for mdns://swimpool to end")
    assert command("stop").wait() == 0
    assert [peer.wait() for peer in peers] == [0, 0]
    assert (waiting.wait(), waiting.out.split()[0]) == (2, "unknown")
