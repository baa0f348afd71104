"""Calls that make calls, in scripted worlds."""

from dataclasses import replace

import pytest

from swimpool.sims.cluster.world import World
from swimpool.sims.trace import Fate
from swimpool.sims.workload import Workload
from swimpool.stealing.ledger.entries import Origin, Span
from swimpool.stealing.protocol.messages import Report
from swimpool.stealing.protocol.ranges import Move, spawned_hop
from swimpool.stealing.resources import Size
from swimpool.stealing.settings import NESTING
from tests.sims.worlds import answers, assert_finishes, followers, repeated_calls, working

GIB = 1 << 30


def has_waiting_calls(element):
    return bool(element.peer.executor._pool.with_waiting_calls)


@pytest.mark.parametrize("directory", [True, False])
def test_finished_children_outlive_their_parents_peer_and_the_seed(directory):
    world = working(5, directory=directory, calls=1, descendants=200)
    world.run(10)
    done = {e.call for e in world.trace.executions if e.fate is Fate.FINISHED}
    world.run(1)
    next(filter(has_waiting_calls, followers(world))).kill()
    world.seed.kill()
    assert_finishes(world)
    assert len(done) > 30
    assert repeated_calls(world)
    assert not done & repeated_calls(world)


def test_a_parent_that_only_waits_is_not_blamed_for_any_number_of_deaths():
    world = World(Workload(calls=1, descendants=60, fanout=100, call_s=2.0))
    for _ in range(8):
        element = world.start()
        world.run_until(lambda: has_waiting_calls(element))  # noqa: B023
        world.run(5)
        element.kill()
    world.start()
    assert_finishes(world)
    assert len(world.trace.by_call[0]) == 9


def test_the_running_child_of_an_aborted_call_does_not_begin_again():
    aborted = {"cancel_after_s": 0.5, "aborts": True}
    world = World(Workload(calls=2, descendants=12, fanout=1, call_s=5.0, **aborted), workers=2)
    world.start()
    world.finish()
    assert any(each.fate is Fate.INTERRUPTED for each in world.trace.executions)
    assert not repeated_calls(world)


@pytest.mark.parametrize("seed", range(6))
def test_parents_that_hold_the_gpus_make_room_and_do_not_take_it_back(seed):
    sizes = Size(cpus=8), Size(), Size(2, 2, 20 * GIB)
    world = World(Workload(calls=8, singles=8, descendants=40, fanout=2, sizes=sizes), seed=seed)
    world.start(workers=8, cpus=8, gpus=2, memory_bytes=32 * GIB)
    world.finish(within_s=600)
    assert max(map(len, world.trace.by_call.values())) < 20


@pytest.mark.parametrize("seed", [2, 5, 7, 9])
def test_a_child_is_not_given_up_for_the_memory_of_a_call_on_top_of_its_ancestor(seed):
    workload = Workload(calls=1, descendants=40, fanout=2, sizes=(Size(2, 0, 6 * GIB),))
    world = World(workload, seed=seed)
    world.start(workers=8, cpus=8, memory_bytes=32 * GIB)
    assert answers(world).keys() == {0}  # the simulator checks that each failure is just


def test_aborted_children_count_towards_what_the_seed_keeps(monkeypatch):
    monkeypatch.setattr(type(NESTING), "kept_bytes", 1)
    world = working(2, calls=1, descendants=4, fanout=4, call_s=100.0)
    seed = world.seed.peer.election.seed
    children = [state.job for state in seed.ledger.jobs.values() if state.job.parent]
    for job in children:
        seed._families.abort(Span(job.id, 0, job.count))
    assert len(children) > 1
    assert sum(job.id in seed.ledger.jobs for job in children) == 1


def test_a_retired_child_that_is_spawned_and_stolen_at_once_is_known_to_be_with_its_thief():
    world = working(3, calls=3, call_s=100.0)
    seed, (victim, thief) = world.seed.peer.election.seed, followers(world)
    (parent,) = victim.peer.executor.held()
    child = replace(parent.job, id=b"child", count=1, origin=Origin(b"", parent.span(), 1))
    seed.ledger.retire(child.id)
    session, stolen = seed.followers.open[victim.id], spawned_hop(victim.id) + 1
    moves = (Move(child.id, 0, 1, thief.id, stolen),)
    report = Report(session.number, session.received, moves, (child,), spawned=(child.id,))
    seed.handle(report, victim.member, world.now)
    assert [hold.peer for *_, hold in seed._recovery.ownership.within(child.id, 0, 1)] == [thief.id]
