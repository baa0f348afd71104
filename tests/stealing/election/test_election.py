"""The election of a private run, and what all elections have in common."""

from swimpool.stealing.claims import End, Ending, ExitReason
from swimpool.stealing.config import Storage
from swimpool.stealing.protocol.client import Finish, Lead
from swimpool.stealing.protocol.effects import DiskEffect, Exit, Say
from swimpool.stealing.protocol.messages import Leadership, RollCall, Vacant, WhoLeads
from tests.stealing.harness import ME, OTHER, SEED, Harness, leadership


def started(storage, *members):
    peer = Harness(*members, storage=storage)
    return peer.drive(peer.view, peer.client, peer.election, peer.follower, peer.reporter)


def test_a_private_peer_is_its_own_seed_from_the_start():
    peer = started(Storage.NONE)
    assert [lead.term for lead in peer.take(Lead)] == [1]
    assert peer.view.leadership.seed == peer.reporter.seed == ME


def test_a_private_run_ends_with_its_script_and_neither_writes_nor_says_anything():
    peer = started(Storage.NONE)
    peer.wait(60)
    peer.give(Finish(Ending.FAILED, "why"))
    end = End(Ending.FAILED, "why", output_term=1)
    assert peer.take(DiskEffect | Say | Exit) == [Exit(ExitReason.ENDED_HERE, end)]


def test_a_seed_that_has_resigned_says_so_to_whoever_asks():
    peer = started(Storage.REPLICAS, OTHER)
    peer.wait_for(Lead)
    peer.election.resign(peer.now)
    assert peer.view.vacated and not peer.election.seed
    peer.give(WhoLeads(session=1), OTHER)
    assert (OTHER, Vacant(1)) in peer.sent(Vacant)


def test_a_follower_that_is_asked_who_leads_names_its_seed():
    peer = started(Storage.DIRECTORY, SEED, OTHER)
    peer.give(RollCall(leadership()))
    peer.give(WhoLeads(session=1), OTHER)
    assert peer.sent(Leadership) == [(OTHER, leadership())]


def test_a_deposed_seed_that_calls_the_roll_is_told_of_its_successor():
    peer = started(Storage.DIRECTORY, SEED, OTHER)
    peer.give(RollCall(leadership(2, OTHER)), OTHER)
    peer.give(RollCall(leadership(1, SEED)), SEED)
    assert peer.sent(Leadership) == [(SEED, leadership(2, OTHER))]
    assert peer.reporter.seed == OTHER


def test_a_peer_does_not_take_anothers_word_that_it_is_the_seed():
    peer = started(Storage.DIRECTORY, OTHER)
    peer.give(leadership(2, ME), OTHER)
    assert (peer.election.seed, peer.view.leadership) == (None, None)
