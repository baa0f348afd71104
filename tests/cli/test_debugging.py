"""`logs`, `rerun`, the output in `failures`, and what `report` says that calls use."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import swimpool
from swimpool.peer import call_log
from swimpool.store.call_logs import Output

SWEEP = """
import ctypes, logging, subprocess, helper
logging.basicConfig(level=logging.INFO, format="%(message)s")
os.environ["SCALE"] = "6"

def f(x):
    print("printed", x)
    if x == 70:
        logging.info("logged \\x1b[2J")
        subprocess.run(["echo", "by a child"])
        ctypes.CDLL(None).printf(b"by C")
    if x == 200:
        print("before the crash", flush=True)
        os.abort()
    gap = x - 70
    return helper.divide(int(os.environ["SCALE"]), gap)

def hungry(x):
    data, until = b"x" * (150 << 20), time.process_time() + 0.1
    while time.process_time() < until:
        pass
    return len(data)

def rare(x):
    if x == 40_000:
        print("once")

with swimpool.Pool() as pool:
    list(pool.options(errors="return").map(f, range(200)))
    pool.submit(f, 200).exception()  # by itself, or the calls of its chunk would print twice
    list(pool.map(rare, range(50_000)))
    pool.submit(hungry, 0).result()
"""
PRINTED = "printed 70\nlogged \\x1b[2J\nby a child\nby C\n"


def ask(farm, *words, typed=""):
    command = [Path(sys.executable).with_name("swimpool"), *words]
    return subprocess.run(command, cwd=farm.folder, input=typed, capture_output=True, text=True)


@pytest.mark.slow
def test_a_failed_call_is_found_read_and_run_again_with_the_code_that_it_had(farm):
    farm.write(SWEEP)
    farm.write("def divide(a, b):\n    return a / b\n", "helper.py", prelude="")
    farm.finish([farm.start(SWIMPOOL_MAX_WORKERS=2)])
    farm.write("raise SystemExit('edited')", "helper.py", prelude="")

    raised, lost = json.loads(ask(farm, "failures", "--json").stdout)["calls"]
    assert raised["output"] == PRINTED
    assert lost["output"].endswith("printed 200\nbefore the crash\n")
    name = raised["cases"][0]["id"]
    assert f"{name}  f(70)" in (shown := ask(farm, "failures").stdout) and "by a child" in shown

    assert ask(farm, "logs", "--call", name).stdout.split("\n", 1)[1] == PRINTED
    everything = ask(farm, "logs").stdout
    pairs = re.findall(r"^== f\((\d+)\) .*\nprinted (\d+)$", everything, re.MULTILINE)
    assert set(pairs) == {(str(x), str(x)) for x in range(201)}
    title = re.search(r"^== (.*rare.*)\nonce$", everything, re.MULTILINE)[1]
    assert title.startswith(("one of the calls of rare from", "rare(40000)"))

    calls = [call for call in swimpool.results(farm.run, failed=True) if call.function == "f"]
    assert [call.args for call in calls] == [(x,) for x in range(201)]
    assert (calls[70].id, calls[70].error) == (name, "ZeroDivisionError: division by zero")
    assert calls[200].error.startswith("WorkerLost") and calls[71].error is None
    assert f"{calls[71].id}  f(71) = 6.0\n" in ask(farm, "results", "--ids").stdout

    debugged = ask(farm, "rerun", name, "--pdb", typed="p a, b\nup\np gap\nquit\n")
    assert debugged.returncode == 1
    assert "-> return a / b" in debugged.stdout
    assert "(Pdb) (6, 0)" in debugged.stdout and "(Pdb) 0\n" in debugged.stdout
    assert ask(farm, "rerun", calls[73].id).stdout == "printed 73\n2.0\n"
    assert ask(farm, "rerun", calls[200].id).returncode == -signal.SIGABRT
    for wrong, cause in (("70", "is no id"), ("00000000-1", "has no call")):
        refused = ask(farm, "rerun", wrong)
        assert refused.returncode == 2 and cause in refused.stderr

    report = json.loads(ask(farm, "report", "--json").stdout)
    peaks = {each["name"]: each["peak_bytes"] >> 20 for each in report["functions"]}
    assert peaks["f"] < 100 and 150 < peaks["hungry"] < 250
    advice = report["next_launch"]
    assert (advice["elements"], advice["cpus"], advice["time"]) == (2, 1, "5m")
    assert peaks["hungry"] < int(advice["memory"].removesuffix("M")) <= 500


def test_a_breakpoint_fails_in_a_worker_and_stops_in_a_rerun(farm):
    farm.write("def f(x):\n    breakpoint()\n    return x\n\nswimpool.Pool().submit(f, 5)")
    farm.finish([farm.start()])
    [call] = swimpool.results(farm.run, failed=True)
    assert "(Pdb) 6\n(Pdb) 5\n" in ask(farm, "rerun", call.id, typed="p x + 1\nc\n").stdout


def test_the_debugger_stops_in_an_initializer_that_raises(farm):
    farm.write(
        """
        def init(n):
            assert not is_open("broken")

        swimpool.Pool(initializer=init, initargs=[0]).submit(int)
        """
    )
    farm.finish([farm.start()])
    farm.open("broken")
    [call] = swimpool.results(farm.run)
    assert "(Pdb) 0\n" in ask(farm, "rerun", call.id, "--pdb", typed="p n\nquit\n").stdout


async def test_a_flood_keeps_its_head_and_tail_until_the_peer_has_had_enough(monkeypatch):
    monkeypatch.setattr(call_log, "CALL_HEAD_BYTES", 10_000)
    monkeypatch.setattr(call_log, "HEADS_BYTES", 10_000)
    monkeypatch.setattr(call_log, "MAX_BYTES", 20_000)
    written, said = [], []
    log = call_log.CallLog(type("File", (), {"append": staticmethod(written.extend)}), said.append)
    for call in range(20):
        prints = log.prints_of(call)
        for first in range(0, 5_000, 500):
            prints.feed(b"".join(b"line %d\n" % line for line in range(first, first + 500)))
        prints.end_worker(last=False)
    await log.close()
    first, second = (
        b"".join(e.data for e in written if isinstance(e, Output) and e.span == call)
        for call in (0, 1)
    )
    assert first.startswith(b"line 0\n") and first.endswith(b"line 4999\n") and b"left out" in first
    assert len(second) < 3_000 and second.endswith(b"line 4999\n")
    assert sum(len(each.data) for each in written) < 23_000
    assert len(said) == 1 and "gets no more" in said[0]
