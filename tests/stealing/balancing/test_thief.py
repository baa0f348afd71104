"""How an idle peer looks for calls."""

import math

import pytest

from swimpool.p2p.swim.membership import State
from swimpool.stealing.balancing.thief import Thief, lifelines
from swimpool.stealing.ledger.entries import Outcome
from swimpool.stealing.protocol.events import CallsDone, ChunkEnded, WorkerReady
from swimpool.stealing.protocol.messages import Grant, Idle, Lifeline, Steal, StealHint, Wake
from swimpool.stealing.settings import STEALING
from tests.stealing.harness import OTHER, SEED, THIRD, Harness, grant, leadership
from tests.stealing.parts import member

REFUSAL = Grant(())


def idle():
    """Its lifelines are OTHER and THIRD."""
    peer = Harness(SEED, OTHER, THIRD)
    thief = Thief(peer.out, peer.membership, peer.executor, peer.reporter, peer.rng)
    peer.drive(peer.executor, thief).follow(leadership())
    peer.give(WorkerReady(1))
    return peer


def asleep():
    peer = idle()
    peer.wait_for(Lifeline)
    peer.out.take()
    return peer


def test_in_a_small_run_it_tells_the_seed_and_only_later_its_lifelines():
    peer = idle()
    assert peer.recipients(Idle | Lifeline | Steal) == [SEED]
    peer.wait(STEALING.hint_wait_s)
    assert peer.recipients(Idle | Lifeline | Steal) == [OTHER, THIRD]


def test_it_follows_the_seeds_hint_and_asks_for_another_if_it_is_refused():
    peer = asleep()
    peer.give(StealHint(THIRD))
    assert peer.recipients(Steal | Idle) == [THIRD]
    peer.give(REFUSAL, THIRD)
    assert peer.recipients(Steal | Idle) == [SEED]


def test_it_steals_from_a_lifeline_that_wakes_it_and_registers_again_if_it_is_refused():
    peer = asleep()
    peer.give(Wake(), OTHER)
    assert peer.recipients(Steal) == [OTHER]
    peer.give(REFUSAL, OTHER)
    assert peer.recipients(Lifeline) == [OTHER]


def test_it_asks_nobody_while_it_has_calls_and_then_its_last_victim():
    peer = asleep()
    peer.give(grant(0, 1), THIRD)
    peer.give(Wake(), OTHER)
    peer.wait(60)
    assert not peer.take(Steal | Idle | Lifeline)
    peer.give(CallsDone(1, 1, Outcome.RETURNED, b"value", seconds=60.0))
    peer.give(ChunkEnded(1))
    assert peer.recipients(Steal) == [THIRD]


def test_it_asks_one_victim_at_a_time_and_gives_up_on_a_silent_one():
    peer = asleep()
    peer.give(Wake(), OTHER)
    peer.give(Wake(), THIRD)
    assert peer.recipients(Steal) == [OTHER]
    peer.wait(STEALING.answer_timeout_s)
    assert peer.recipients(Steal) == [THIRD]


def test_it_does_not_wait_for_a_dead_victim():
    peer = asleep()
    peer.give(Wake(), OTHER)
    peer.give(Wake(), THIRD)
    peer.learn(OTHER, State.DEAD)
    assert peer.recipients(Steal) == [OTHER, THIRD]


def test_it_takes_calls_whose_data_is_elsewhere_only_when_the_seed_has_no_others():
    peer = asleep()
    peer.give(Wake(), OTHER)
    peer.give(Grant((), elsewhere=True), OTHER)
    peer.give(REFUSAL, SEED)
    steals = [(victim, steal.anywhere) for victim, steal in peer.sent(Steal)]
    assert steals == [(OTHER, False), (SEED, False), (OTHER, True)]


def test_asleep_it_reminds_the_seed_after_pauses_that_double():
    peer, times = asleep(), []
    for _ in range(4):
        peer.wait_for(Idle)
        times.append(peer.now / STEALING.first_retry_s)
    assert times == pytest.approx([1, 3, 7, 15])


@pytest.mark.parametrize("count", [1, 2, 3, 10, 64, 100])
def test_work_reaches_everyone_along_lifelines_in_log_n_steps(count):
    members = [member(number) for number in range(count)]
    lines = {me: lifelines(me.id, [m for m in members if m != me]) for me in members}
    steps = math.ceil(math.log2(count))
    assert all(len(line) <= steps for line in lines.values())
    awake = {members[count // 3]}
    for _ in range(steps):
        awake |= {me for me in members if not awake.isdisjoint(lines[me])}
    assert len(awake) == count
