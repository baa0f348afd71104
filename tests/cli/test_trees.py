"""What the commands show of calls that make calls, and of calls that take futures."""

import json

import pytest

import swimpool
from tests.farm import wait_for

TREE = """
def leaf(x):
    note(x)
    hold("go")
    return 1 / x

def branch(xs):
    return sum(pool.map(leaf, xs))

def root(groups):
    return list(pool.map(branch, groups))

with swimpool.Pool() as pool:
    failed = pool.submit(root, [[1, 2], [0]])
    print(repr(pool.submit(len, failed).exception()))
    print(pool.submit(len, pool.submit(bytes, 2 << 20)).result())
"""


def shown(farm, command, *options):
    element = farm.command(command, farm.run, *options)
    element.wait()
    return element.out


@pytest.mark.slow
def test_status_failures_report_results_and_rerun_make_sense_of_a_tree(farm):
    farm.write(TREE)
    seed = farm.start()
    farm.wait_for_notes(1)
    wait_for(lambda: "2 of those left have submitted calls, up to 2 deep" in shown(farm, "status"))
    farm.open("go")
    assert farm.finish([seed]) == f"ZeroDivisionError('division by zero')\n{2 << 20}\n"

    [group] = json.loads(shown(farm, "failures", "--json"))["calls"]
    [case] = group["cases"]
    assert (case["call"], group["passed_on"]) == ("leaf(0)", 2)
    assert "called by branch([0]), in root([[1, 2], [0]])" in shown(farm, "failures")
    assert "5 calls submitted by calls, up to 2 deep" in shown(farm, "report")

    calls = {call.function: call for call in swimpool.results(farm.run, failed=True)}
    assert calls["len"].args == (calls["bytes"].result,) == (bytes(2 << 20),)
    again = farm.command("rerun", calls["root"].id, farm.run)
    assert again.wait() != 0
    assert all(f", in {name}" in again.err for name in ("root", "branch", "leaf"))
