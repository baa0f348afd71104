"""Six of nine elements share a host on which every call fails."""

import json
from collections import Counter

from tests.cli.asking import ask, ask_json, status_when
from tests.clusters.hosts import on
from tests.rigs.harness import in_rig

SWEEP = """
import json, socket

def work(x, fail):
    if socket.gethostname() == "node2":
        fail()
    time.sleep(0.3)
    return x

def stale_mount():
    raise OSError("stale mount")

def plain(x):
    return work(x, stale_mount)

def retried(x):
    return work(x, stale_mount)

def crashing(x):
    return work(x, lambda: os.kill(os.getpid(), signal.SIGILL))

with swimpool.Pool() as pool:
    hold("go")
    for f, retries, calls in (retried, 1, 60), (crashing, 0, 60), (plain, 0, 200):
        results = list(pool.options(retries=retries, errors="return").map(f, range(calls)))
        failures = [result for x, result in enumerate(results) if result != x]
        print(json.dumps([getattr(failure, "__notes__", []) for failure in failures]))
    hold("end")
"""


@in_rig("hosts")
def test_a_sick_host_costs_no_call_that_can_be_repeated_and_few_others(farm):
    farm.write(SWEEP)
    farm.start(under=on(1)).joined()
    for peer in [farm.start(under=on(host)) for host in (2, 2, 2, 2, 2, 2, 3, 3)]:
        peer.joined()
    farm.open("go")
    shown = status_when(lambda found: "".join(found["warnings"]).count("set aside") == 3, farm.run)
    assert all(warning.startswith("node2 is set aside") for warning in shown["warnings"])
    farm.open("end")

    retried, crashing, plain = map(json.loads, farm.finish().splitlines())
    assert retried == crashing == []
    print(len(plain), "of 200 calls failed")
    assert 0 < len(plain) <= 30
    noted = Counter("all came from node2" in "".join(notes) for notes in plain)
    assert noted[True] > noted[False]  # the first of each peer may come before it has paused

    failures = ask_json("failures", farm.run)
    assert [group["hosts"] for group in failures["calls"]] == [{"node2": len(plain)}]
    assert [entry["host"] for entry in failures["set_aside"]] == ["node2"] * 3
    assert "node2 is set aside" in ask("failures", farm.run).stdout
