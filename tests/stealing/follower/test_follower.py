"""A peer's session with the seed."""

from swimpool.p2p.swim.membership import State
from swimpool.stealing.ledger.entries import Result
from swimpool.stealing.protocol.events import Contacts
from swimpool.stealing.protocol.messages import Copied, Copy, Report, RollCall, WhoLeads
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.settings import ELECTION
from tests.stealing.harness import JOB, ME, OTHER, SEED, THIRD, Harness, grant, leadership
from tests.stealing.parts import result


def started():
    peer = Harness(SEED, OTHER)
    return peer.drive(peer.view, peer.follower, peer.executor, peer.reporter)


def in_session():
    peer = started()
    peer.follow(leadership())
    peer.out.take()
    return peer


def test_it_asks_who_leads_until_the_roll_call_comes():
    peer = started()
    peer.view.offer(leadership(), True, peer.now)
    peer.poll()
    peer.wait(2 * ELECTION.knock_s)
    assert peer.recipients(WhoLeads) == [SEED] * 3
    peer.follow(leadership())
    peer.wait(60)
    assert peer.reporter.seed == SEED and not peer.take(WhoLeads)


def test_a_peer_with_no_seed_asks_the_contacts_that_are_new_to_it():
    peer = started()
    peer.give(Contacts((ME, OTHER, THIRD)))
    assert peer.recipients(WhoLeads) == [THIRD]


def test_a_session_opens_with_all_that_the_peer_holds_and_the_results_that_are_not_safe():
    peer = in_session()
    peer.give(grant(2, 8))
    peer.reporter.add(result(JOB, 0, 1), peer.now)
    peer.wait(1)
    peer.acknowledge()
    peer.reporter.add(result(JOB, 1, 2), peer.now)
    peer.wait(1)
    assert peer.reported("entries") == [result(JOB, 1, 2)]
    peer.follow(leadership(2, OTHER))
    *earlier, last = peer.take(Report)
    assert [entry for report in earlier for entry in report.entries] == [result(JOB, 1, 2)]
    assert last.info and last.moves == (Move(JOB.id, 2, 8, ME.id, hop=1),)


def test_a_roll_call_about_an_earlier_session_opens_no_new_one():
    peer = in_session()
    session = peer.reporter.session
    for _ in range(2):
        peer.follower.on_roll_call(RollCall(leadership(), session), peer.now)
    assert peer.reporter.session == session + 1


def test_the_session_outlasts_a_suspicion_but_not_a_death():
    peer = in_session()
    peer.learn(SEED, State.SUSPECT)
    assert peer.reporter.seed == SEED
    peer.learn(SEED, State.DEAD)
    assert peer.reporter.seed is None


def test_the_session_closes_when_the_view_names_another_seed():
    peer = in_session()
    peer.view.offer(leadership(2, OTHER), True, peer.now)
    peer.poll()
    assert (peer.reporter.seed, peer.recipients(WhoLeads)) == (None, [OTHER])


def test_an_heir_takes_copies_only_from_its_seed_and_hands_them_to_the_next():
    peer = in_session()
    for sender, stop in ((OTHER, 8), (SEED, 3)):
        peer.give(Copy(1, number=1, base=0, position=0, entries=(result(JOB, 0, stop),)), sender)
    assert peer.sent(Copied) == [(SEED, Copied(log=1, number=1, length=1))]
    peer.follow(leadership(2, OTHER))
    assert [e for e in peer.reported("entries") if isinstance(e, Result)] == [result(JOB, 0, 3)]
