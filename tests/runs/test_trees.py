"""Calls that make calls, on real peers that die."""

import json
import re

import pytest

from tests.farm import wait_for
from tests.runs.test_no_directory import SECRET, Listed, seed_of

pytestmark = pytest.mark.slow

# T1 of Unbalanced Tree Search (Olivier et al., 2006): geometric, 4 children on average, 10 deep.
T1_NODES = 4_130_071
UTS = """
import math
from hashlib import sha1

def children(state, depth):
    uniform = (int.from_bytes(state[16:]) & 0x7FFFFFFF) / 2**31
    count = min(100, int(math.log(1 - uniform) / math.log(0.8))) if depth < 10 else 0
    return [sha1(state + number.to_bytes(4)).digest() for number in range(count)]

def count_here(state, depth):
    return 1 + sum(count_here(child, depth + 1) for child in children(state, depth))

def count(state, depth):
    if depth == 4:
        if is_open("pause"):
            note("", "paused")
            hold("go")
        nodes = count_here(state, depth)
        note(state.hex())
        return nodes
    note(depth, "parents")
    below = children(state, depth)
    return 1 + sum(pool.map(count, below, [depth + 1] * len(below)))

with swimpool.Pool() as pool:
    hold("begin")
    print(pool.submit(count, sha1(bytes(16) + (19).to_bytes(4)).digest(), 0).result())
"""
SQUARES = """
def square(x):
    note(x)
    return x * x

def total(xs):
    note(f"total {xs}")
    if len(xs) > 2:
        return sum(pool.map(total, [xs[:2], xs[2:]]))
    squares = [pool.submit(square, x) for x in xs]
    first = squares[0].result()
    hold("go")
    return first + squares[1].result()

with swimpool.Pool() as pool:
    print(pool.submit(total, [1, 2, 3, 4]).result())
"""


def children_of(farm):
    return {what: count for what, count in farm.runs().items() if what.isdigit()}


def test_t1_is_counted_though_the_seed_and_a_peer_with_waiting_parents_are_killed(farm):
    farm.write(UTS)
    peers = farm.start_many(4)
    farm.open("begin")
    farm.wait_for_notes(60)
    farm.open("pause")
    wait_for(lambda: len({note.element for note in farm.notes("paused")}) == 4)
    farm.wait_until_synced()
    seed, with_parents = farm.seed(), {note.element for note in farm.notes("parents")}
    other = next(peer for peer in peers if peer is not seed and peer.pid in with_parents)
    other.kill()
    seed.kill()
    farm.seed(after=seed.term)
    farm.open("go")
    assert farm.finish() == f"{T1_NODES}\n"
    assert set(farm.runs().values()) == {1}
    report = farm.command("report", farm.run, "--json")
    assert report.wait() == 0
    assert sum(each["calls"] for each in json.loads(report.out)["repeated"]) <= 2  # no parent


def test_an_edited_parent_keeps_its_childrens_results_and_an_edited_child_does_not(farm):
    farm.open("go")
    farm.write(SQUARES)
    assert farm.finish([farm.start()]) == "30\n"
    farm.write(SQUARES.replace("return first +", "return 100 + first +"))
    assert farm.finish([farm.start()]) == "230\n"
    assert set(children_of(farm).values()) == {1}
    farm.write(SQUARES.replace("x * x", "x * x * x"))
    assert farm.finish([farm.start()]) == "100\n"


def test_a_tree_goes_on_in_a_later_launch_after_every_peer_has_died(farm):
    farm.write(SQUARES)
    first = farm.start().joined()
    wait_for(lambda: "1" in farm.runs())
    farm.wait_until_synced()
    first.kill()
    farm.open("go")
    assert farm.finish([farm.start()]) == "30\n"
    assert children_of(farm) == dict.fromkeys("1234", 1)


def test_a_tree_outlives_its_seed_with_no_directory(farm, monkeypatch):
    farm.write(SQUARES)
    listed = Listed(farm)
    monkeypatch.setenv("SWIMPOOL_SECRET", SECRET)
    monkeypatch.setenv("SWIMPOOL_JOIN", ",".join(listed.places))
    peers = [listed.start().joined() for _ in range(3)]
    wait_for(lambda: {"1", "3"} <= set(farm.runs()))
    seed_of(peers, 3).kill()
    farm.open("go")
    survivors = [peer for peer in peers if peer.alive]
    assert [peer.wait() for peer in survivors] == [0, 0]
    assert sorted(peer.out for peer in survivors) == ["", "30\n"]


def test_an_abort_is_repeated_by_the_next_seed_and_forgotten_by_the_next_launch(farm):
    farm.write("""
    def slow():
        note("slow")
        hold("slow")
        return "late"

    with swimpool.Pool() as pool:
        future = pool.submit(slow)
        hold("abort")
        if not is_open("patient"):
            print(pool.abort(future))
        note("aborted", "script")
        hold("end")
        print(future.cancelled() or future.result())
    """)
    seed, heir = farm.start_many(2)
    farm.wait_for_notes(1)
    farm.open("abort")
    farm.wait_for_notes(1, "script")
    farm.wait_until_synced()
    farm.seed().kill()
    farm.open("end")
    assert farm.finish() == "True\nTrue\n"
    for gate in ("patient", "slow"):
        farm.open(gate)
    assert farm.finish([farm.start("again")]) == "late\n"
    assert not re.search("Traceback", seed.err + heir.err)
