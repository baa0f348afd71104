"""The election of a run with a directory. The tests answer for the directory."""

from pytest import approx

from swimpool.p2p.swim.membership import State
from swimpool.stealing.claims import Claim, End, Ending, ExitReason
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.client import Finish
from swimpool.stealing.protocol.effects import ClaimTerm, Exit, ReadLedger, ReadTerm, ReleaseLease
from swimpool.stealing.protocol.events import LedgerRead, Synced, TermRead
from swimpool.stealing.protocol.messages import Ended, Vacant
from swimpool.stealing.settings import ELECTION
from tests.stealing.harness import LAUNCH, ME, OTHER, SEED, Harness

FINISHED = End(Ending.FINISHED, output_term=1)
LAST_CLAIM = Claim(2, ME, LAUNCH, (LAUNCH.id,), FINISHED)


def has_read(claim, *members):
    peer = Harness(*members)
    peer.drive(peer.view, peer.client, peer.election, peer.follower, peer.reporter)
    assert peer.take(ReadTerm) == [ReadTerm(renew=False)]
    peer.give(TermRead(claim))
    return peer


def following():
    return has_read(Claim(1, SEED, LAUNCH), SEED)


def in_office():
    peer = has_read(None, OTHER)
    [request] = peer.take(ClaimTerm)
    peer.give(TermRead(request.claim))
    peer.give(LedgerRead(1, Ledger()))
    return peer


def ending():
    peer = in_office()
    peer.give(Finish(Ending.FINISHED))
    assert not peer.take(ClaimTerm)  # the log is not safe yet
    peer.give(Synced(1))
    assert peer.take(ClaimTerm) == [ClaimTerm(LAST_CLAIM)]
    return peer


def test_the_first_peer_claims_a_term_and_reads_the_ledger_before_it_takes_office():
    peer = has_read(None)
    assert peer.take(ClaimTerm) == [ClaimTerm(Claim(1, ME, LAUNCH))]
    peer.give(TermRead(Claim(1, ME, LAUNCH)))
    assert peer.take(ReadLedger) == [ReadLedger(LAUNCH.id, 1)]
    assert not peer.election.seed
    peer.give(LedgerRead(1, Ledger()))
    assert peer.election.seed.leadership.seed == peer.view.leadership.seed == ME


def test_a_peer_whose_claim_came_second_follows_the_winner():
    peer = has_read(None, SEED)
    peer.give(TermRead(Claim(1, SEED, LAUNCH)))
    assert peer.view.leadership.seed == SEED
    assert not peer.take(ReadLedger)


def test_a_follower_reads_the_directory_only_while_it_doubts_the_seed():
    peer = following()
    peer.wait(60)
    assert not peer.take(ReadTerm)
    peer.learn(SEED, State.SUSPECT)
    peer.wait(60)
    assert peer.take(ReadTerm) == [ReadTerm(renew=False)]  # just one, until it is answered


def test_a_seed_that_seems_dead_stays_until_its_lease_stands_still():
    peer = following()
    peer.learn(SEED, State.DEAD)
    for renewals in range(1, 10):
        assert peer.wait_for(ReadTerm | ClaimTerm) == [ReadTerm()]
        peer.give(TermRead(Claim(1, SEED, LAUNCH), renewals))
    renewed_at = peer.now
    while (asked := peer.wait_for(ReadTerm | ClaimTerm)) == [ReadTerm()] and peer.now < 60:
        peer.give(TermRead(Claim(1, SEED, LAUNCH), renewals))
    assert asked == [ClaimTerm(Claim(2, ME, LAUNCH))]
    assert peer.now - renewed_at == approx(ELECTION.lease_s, abs=ELECTION.read_s)


def test_the_lease_of_a_seed_that_has_resigned_is_void_at_once():
    peer = following()
    peer.give(Vacant(1), SEED)
    peer.wait_for(ReadTerm)
    peer.give(TermRead(Claim(1, SEED, LAUNCH)))
    assert peer.take(ClaimTerm) == [ClaimTerm(Claim(2, ME, LAUNCH))]


def test_a_seed_renews_its_lease_until_it_finds_a_later_term():
    peer = in_office()
    for latest in (Claim(1, ME, LAUNCH), Claim(2, OTHER, LAUNCH)):
        assert peer.election.seed
        assert peer.wait_for(ReadTerm) == [ReadTerm(renew=True)]
        peer.give(TermRead(latest))
    assert (peer.election.seed, peer.view.leadership.seed) == (None, OTHER)


def test_a_seed_whose_disk_is_stuck_gives_up_its_term():
    peer = in_office()
    assert peer.wait_for(ReleaseLease) == [ReleaseLease(1)]
    assert (peer.election.seed, peer.now) == (None, ELECTION.disk_patience_s)


def test_ending_the_run_takes_a_term():
    peer = ending()
    assert not peer.take(Ended | Exit)
    peer.give(TermRead(LAST_CLAIM))
    assert peer.sent(Ended) == [(OTHER, Ended(LAUNCH.id, FINISHED))]
    assert peer.take(Exit) == [Exit(ExitReason.ENDED_HERE, FINISHED)]


def test_a_deposed_seed_cannot_end_the_run():
    peer = ending()
    peer.give(TermRead(Claim(2, OTHER, LAUNCH)))
    peer.wait(60)
    assert not peer.take(ClaimTerm | Ended | Exit)
    assert not peer.election.seed


def test_a_late_element_of_a_finished_run_leaves():
    peer = has_read(Claim(2, SEED, LAUNCH, (LAUNCH.id,), FINISHED))
    assert peer.take(ClaimTerm | Exit) == [Exit(ExitReason.DISMISSED, FINISHED)]
