"""What a peer gives to thieves."""

from dataclasses import replace

from swimpool.p2p.swim.membership import State
from swimpool.stealing.balancing.victim import Victim
from swimpool.stealing.protocol.events import WorkerReady
from swimpool.stealing.protocol.messages import Grant, Lend, Lifeline, Split, Steal, Wake
from swimpool.stealing.protocol.ranges import Demand, Move, Range
from swimpool.stealing.resources import Capacity, Needs
from tests.stealing.harness import JOB, OTHER, SEED, THIRD, Harness, grant, leadership

DEMAND = Demand(OTHER.id, host=OTHER.host)


def holding(calls, of=JOB):
    """Its one worker is still starting, so they are all queued."""
    peer = Harness(SEED, OTHER, THIRD)
    peer.drive(peer.executor, Victim(peer.out, peer.executor), peer.reporter).follow(leadership())
    if calls:
        peer.give(grant(0, calls, of=of))
    peer.out.take()
    return peer


def test_a_thief_gets_the_back_half_and_the_seed_is_told():
    peer = holding(8)
    peer.give(Steal(DEMAND), OTHER)
    assert peer.sent(Grant) == [(OTHER, grant(4, 8, hop=2))]
    assert peer.reported("moves") == [Move(JOB.id, 4, 8, OTHER.id, hop=2)]


def test_a_split_makes_one_steal_smaller():
    peer = holding(8)
    peer.give(Split(OTHER.id, shares=4))
    peer.give(Steal(DEMAND), OTHER)
    peer.give(Steal(DEMAND), OTHER)
    assert peer.take(Grant) == [grant(6, 8, hop=2), grant(3, 6, hop=2)]


def test_its_own_worker_comes_before_a_thief_that_asks_at_the_same_moment():
    peer = holding(1)
    peer.executor.handle(WorkerReady(1), SEED, peer.now)
    peer.give(Steal(DEMAND), OTHER)
    assert peer.sent(Grant) == [(OTHER, Grant(()))]


def test_calls_whose_data_is_elsewhere_go_only_to_a_thief_that_insists():
    placed = replace(JOB, needs=Needs(hosts=(THIRD.host,)))
    peer = holding(1, of=placed)
    peer.give(Steal(DEMAND), OTHER)
    peer.give(Steal(DEMAND, anywhere=True), OTHER)
    assert peer.take(Grant) == [Grant((), elsewhere=True), grant(0, 1, hop=2, of=placed)]


def test_a_sleeper_is_woken_once_and_is_sent_no_calls():
    peer = holding(0)
    peer.give(Lifeline(DEMAND), OTHER)
    assert not peer.take(Wake)
    peer.give(grant(0, 4))
    peer.give(grant(4, 8))
    assert peer.sent(Wake | Grant) == [(OTHER, Wake())]


def test_a_sleeper_is_not_woken_if_it_is_dead_or_cannot_load_the_calls():
    peer = holding(0)
    peer.give(Lifeline(DEMAND), OTHER)
    peer.give(Lifeline(Demand(THIRD.id, benched=(JOB.function,))), THIRD)
    peer.learn(OTHER, State.DEAD)
    peer.give(grant(0, 8))
    assert not peer.take(Wake)


def test_it_lends_its_next_call_as_a_trial():
    peer = holding(8)
    peer.give(WorkerReady(1))
    peer.give(Lend(JOB.name, OTHER, Capacity()))
    assert peer.sent(Grant) == [(OTHER, Grant((Range(JOB, 1, 2, hop=2, trial=True),)))]


def test_lending_an_outdated_copy_of_a_call_keeps_the_copy_that_the_seed_counts_on():
    peer = holding(2)
    peer.give(grant(0, 2, hop=1 << 20))
    peer.give(Lend(JOB.name, OTHER, Capacity()))
    assert peer.sent(Grant) == [(OTHER, Grant((Range(JOB, 0, 1, hop=2, trial=True),)))]
    assert Range(JOB, 0, 2, hop=1 << 20) in peer.executor.held()
