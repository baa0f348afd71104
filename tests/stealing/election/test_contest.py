"""The election of a run with no directory."""

import pytest

from swimpool.p2p.swim.membership import State
from swimpool.stealing.claims import End, Ending, ExitReason
from swimpool.stealing.config import Storage
from swimpool.stealing.ledger.entries import Result
from swimpool.stealing.protocol.client import Lead
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.messages import Contest, Copy, Ended, RollCall, Verdict, WhoLeads
from swimpool.stealing.settings import ELECTION, NetworkTiming
from tests.stealing.harness import JOB, LAUNCH, ME, OTHER, SEED, Harness, leadership
from tests.stealing.parts import result


def started(*members, me=ME):
    peer = Harness(*members, me=me, storage=Storage.REPLICAS)
    return peer.drive(peer.view, peer.election, peer.follower, peer.reporter)


def lone_seed(me, done_calls):
    peer = started(me=me)
    peer.wait_for(Lead)
    peer.election.seed.log.record(result(JOB, 0, done_calls))
    return peer


def meet(first, second):
    """The first hears the second's roll call. Then they talk until neither has more to say."""
    for peer, rival in ((first, second), (second, first)):
        peer.learn(rival.out.me, State.ALIVE)
        peer.out.take()
    first.give(RollCall(second.election.seed.leadership), second.out.me)
    for sender, receiver in [(first, second), (second, first)] * 3:
        for to, message in sender.sent(Contest | Verdict | WhoLeads | RollCall):
            if to == receiver.out.me:
                receiver.give(message, sender.out.me)


def test_a_peer_listens_for_a_seed_before_it_takes_office():
    peer = started()
    [lead] = peer.wait_for(Lead)
    assert (lead.term, peer.now) == (1, ELECTION.listen_s)


def test_a_peer_that_hears_of_a_seed_follows_it():
    peer = started(SEED)
    peer.give(RollCall(leadership()))
    peer.wait(60)
    assert (peer.election.seed, peer.reporter.seed) == (None, SEED)


def test_an_heir_takes_office_at_its_turn_with_its_copy_of_the_ledger():
    peer = started(SEED, OTHER)
    peer.give(RollCall(leadership(heirs=[OTHER, ME])))
    peer.give(Copy(log=1, number=1, base=0, position=0, entries=(JOB, result(JOB, 0, 3))))
    peer.learn(SEED, State.DEAD)
    [lead] = peer.wait_for(Lead)
    assert (lead.term, peer.now) == (2, NetworkTiming.turn_s)
    assert peer.election.seed.ledger.done_calls == 3


@pytest.mark.parametrize("winners_id, losers_id", [(SEED, OTHER), (OTHER, SEED)])
@pytest.mark.parametrize("order", [1, -1])
def test_of_two_seeds_the_longer_ledger_stays_with_a_higher_term(winners_id, losers_id, order):
    winner, loser = lone_seed(winners_id, done_calls=5), lone_seed(losers_id, done_calls=2)
    meet(*[winner, loser][::order])
    assert (winner.election.seed.leadership.term, loser.election.seed) == (2, None)
    assert loser.view.leadership == winner.election.seed.leadership


def test_the_lower_id_wins_a_tie():
    higher, lower = lone_seed(OTHER, done_calls=3), lone_seed(SEED, done_calls=3)
    meet(lower, higher)
    assert lower.election.seed and not higher.election.seed


def test_the_loser_hands_in_its_results():
    winner, loser = lone_seed(SEED, done_calls=5), lone_seed(OTHER, done_calls=2)
    meet(winner, loser)
    assert loser.reporter.seed == SEED
    assert [e for e in loser.reported("entries") if isinstance(e, Result)] == [result(JOB, 0, 2)]


def test_any_live_seed_beats_an_absent_one_of_a_higher_term():
    peer = started(SEED, OTHER)
    peer.give(RollCall(leadership(9, SEED, heirs=[OTHER])))
    peer.give(RollCall(leadership(1, OTHER)), OTHER)
    assert peer.reporter.seed == SEED
    peer.learn(SEED, State.DEAD)
    peer.give(RollCall(leadership(1, OTHER)), OTHER)
    assert peer.reporter.seed == OTHER


def test_a_peer_passes_on_the_end_of_the_run_as_it_leaves():
    peer, ended = started(OTHER), Ended(LAUNCH.id, End(Ending.FINISHED))
    peer.give(ended)
    assert peer.sent(Ended) == [(OTHER, ended)]
    assert peer.take(Exit) == [Exit(ExitReason.DISMISSED, ended.end)]
