"""Bugs that the soak has found. They are scripted, since a seed's run changes with the core."""

import pytest

from swimpool.p2p.wire import Received
from swimpool.sims.cluster.world import World
from swimpool.sims.workload import CallFault, Workload, host_name
from swimpool.stealing.ledger.entries import Result
from swimpool.stealing.protocol.events import LedgerRead
from swimpool.stealing.protocol.messages import Ended, Wake
from swimpool.stealing.resources import Capacity, Needs, Size
from tests.sims.worlds import answers, assert_finishes, followers, held_by, repeated_calls, working


def test_an_edited_peer_finishes_the_run_when_only_its_disk_answers():
    world = working(2, calls=6, generations=3)
    edited = world.start(edited=True)
    world.run_until(lambda: len(edited.peer.membership.live) == 2)
    for element in world.elements[:2]:
        element.hang_disk()
    assert_finishes(world)
    assert world.trace.finishers == [edited.trace]


def test_a_script_that_dies_before_it_could_lead_does_not_count_against_the_run():
    world = World(Workload(calls=4))
    world.busy_s = 0.05
    element = world.start()
    deliver = element.deliver

    def die_with_the_ledger(event):
        deliver(event)
        if isinstance(event, LedgerRead):
            element.evict(warned=False)

    element.deliver = die_with_the_ledger
    world.run_until(lambda: not element.alive)
    world.start()
    world.run_until(lambda: world.seed)
    assert world.seed.peer.election.seed.ledger.script_deaths == 0
    assert_finishes(world)


def test_a_call_that_kills_at_once_is_given_up_though_it_waits_for_each_victim():
    world = World(Workload(calls=1, call_s=0.01, call_faults={0: CallFault.KILLS_ELEMENT}))
    world.start().can_load = False
    world.run_until(lambda: world.seed)
    for _ in range(10):
        world.run(3)
        if not world.ended:
            world.start()
    assert (answers(world), len(world.trace.by_call[0])) == ({0: None}, 9)


def test_an_eviction_that_a_hung_disk_does_not_record_counts_as_a_death():
    world = World(Workload(calls=2, think_s=30.0))
    for number in range(5):
        seed = world.start()
        world.run_until(lambda seed=seed: seed.trace.script.began_in)
        world.run(0.5)
        if number:
            seed.kill()
        else:
            seed.hang_disk()
            seed.evict()
            world.run(1)
    world.start()
    world.finish()
    assert "under 5 seeds in a row" in world.trace.end.reason


def test_a_seed_that_stands_aside_with_a_hung_disk_counts_as_a_death():
    world = World(Workload(calls=2, think_s=300.0))
    for number in range(5):
        seed = world.start()
        world.run_until(lambda seed=seed: seed.trace.script.began_in)
        if number < 4:
            world.run(0.5)
            seed.kill()
    seed.hang_disk(lease=False)
    world.start()
    world.finish(within_s=1000)
    assert "under 5 seeds in a row" in world.trace.end.reason


def test_an_argument_that_nobody_can_load_fails_though_new_peers_keep_coming():
    world = World(Workload(calls=1, call_faults={0: CallFault.UNLOADABLE}))
    world.worker_start_s = 0.5
    world.start()
    world.run_until(lambda: world.seed)
    while not world.ended and len(world.elements) < 500:
        world.clock.after(1.0, world.start().evict)
        world.run(0.25)
    assert world.ended
    assert len(world.trace.by_call[0]) <= 65


@pytest.mark.parametrize("call_s", [2.0, 60.0])
def test_a_seed_near_its_time_limit_does_not_fail_calls_that_a_newcomer_cannot_load(call_s):
    needs = Needs(size=Size(duration_s=call_s))
    world = World(Workload(calls=int(200 / call_s), call_s=call_s, spread=0.0, needs=needs))
    world.start(time_limit_s=100.0)
    world.run(30)
    world.start().can_load = False
    world.run(75)
    world.start()
    assert_finishes(world)
    assert None not in answers(world).values()


def test_an_idle_peer_that_knows_only_a_deposed_seed_learns_of_the_end():
    world = World(Workload(calls=2, think_s=100.0))
    for _ in range(3):
        world.start()
    world.run(10)
    old, (new, idle) = world.seed, followers(world)
    world.partition([new.host], [old.host, idle.host])
    old.hang_disk()
    world.run_until(lambda: new.is_seed)
    world.run(30)
    old.deliver(Received(new.member, new.peer.election.seed.leadership))
    world.finish()
    world.run_until(lambda: not idle.alive, within_s=60)


@pytest.mark.parametrize("cut_off", [False, True])
def test_with_no_directory_a_seed_makes_way_only_if_it_cannot_reach_the_one_large_peer(cut_off):
    world = World(Workload(calls=4, sizes=(Size(cpus=4),)), directory=False)
    world.capacities = Capacity(1), Capacity(1), Capacity(4)
    world.start()
    world.start()
    world.run(200)
    seed, large = world.seed, world.start()
    world.partition([large.host], [seed.host] if cut_off else [])
    assert_finishes(world)
    assert (world.trace.finishers == [seed.trace]) is not cut_off


def test_the_death_of_a_peer_that_could_not_load_a_call_does_not_count_against_it():
    world = working(2, calls=2, call_s=1000.0)
    (first,) = followers(world)
    unable = world.start()
    unable.can_load = False
    world.run(5)
    first.kill()  # so the start of its call is recorded before it runs again
    world.run(5)
    ledger = world.seed.peer.election.seed.ledger
    assert any(unable.id in peers for peers in ledger.benched.values())
    assert unable.id not in {started.peer for _, started in ledger.started()}


def test_with_no_directory_a_slow_word_of_the_end_arrives_before_the_seed_has_gone():
    world = working(2, calls=2, directory=False)
    (follower,) = followers(world)
    seed = world.seed

    def delay_the_end(sender, receiver, message):
        if type(message) is Ended:  # what the follower sends meanwhile must not reset the stream
            world.clock.after(0.1, world.network.send, follower, seed, Wake())
        return 0.2 * (type(message) is Ended)

    world.network.interceptor = delay_the_end
    world.finish()
    world.run(1)
    assert not follower.alive
    assert world.trace.seeds == [seed.trace]


def test_a_voided_result_that_comes_again_does_not_lose_its_call():
    world = working(3, calls=12, stage_calls=6, lost_bodies=frozenset({1}))
    seed = world.seed.peer.election.seed
    world.run_until(lambda: len(world.trace.by_call.get(1, ())) == 2, step_s=0.01)
    [voided] = [each for state in seed.ledger.jobs.values() for each in state.voided]
    span, holder = voided.span, next(e for e in world.living if 1 in held_by(e))
    again = Result(span.job, 0, 1, voided.outcome, b"", voided.peer, 1.0, None, voided.ended_s)
    seed._accept(again, holder.peer.me)
    assert span.job in {job for job, _, _ in seed._recovery.ownership}
    assert_finishes(world)


@pytest.mark.parametrize("after_s", [0.01, 0.02])
def test_an_abort_reaches_the_grandchildren_that_the_seed_had_not_heard_of(after_s):
    tree = {"descendants": 100, "fanout": 2, "parent_s": 0.001, "call_s": 0.4}
    aborted = {"cancel_after_s": after_s, "aborts": True}
    world = World(Workload(calls=2, generations=2, think_s=5.0, **tree, **aborted), workers=2)
    world.start()
    world.finish()
    assert not repeated_calls(world)


def test_small_peers_that_are_cut_off_do_not_keep_the_term_from_the_one_large_peer():
    world = World(Workload(calls=1, sizes=(Size(cpus=4),)))
    world.capacities = Capacity(1), Capacity(1), Capacity(1), Capacity(4)
    hosts = [host_name(index) for index in range(4)]
    for at, host in enumerate(hosts):
        world.partition([host], hosts[:at])
    for _ in hosts:
        world.start()
        world.run(0.1)
    world.finish()
    assert all(len(element.trace.terms) <= 1 for element in world.elements)
    assert world.trace.finishers == [world.elements[-1].trace]
