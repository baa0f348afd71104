"""What a peer tells the seed, and keeps until it is safe."""

import math

from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.protocol.effects import Spill
from swimpool.stealing.protocol.messages import Ack, PeerInfo
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import DURABILITY
from tests.stealing.parts import job, member, result

SEED = member(0, "a")
RESULTS = [result(job("a"), call, call + 1) for call in range(4)]


def test_a_peer_tells_the_next_seed_all_that_was_not_safe():
    out, info = Outbox(member(9)), PeerInfo(True, math.inf, "")
    reporter = Reporter(out)
    reporter.open_session(SEED, [], [], info, 0.0)
    for now, entry in enumerate(RESULTS[:2], 1):
        reporter.add(entry, now)
        reporter.poll(now)
    reporter.handle(Ack(reporter.session, received=3, safe=2), SEED, 2.0)
    out.take()
    reporter.open_session(member(1), [], [], info, 3.0)
    told = [entry for send in out.take() for entry in send.message.entries]
    assert [entry for entry in told if entry in RESULTS] == [RESULTS[1]]


def test_a_peer_holds_more_results_while_it_has_no_seed():
    reporter = Reporter(Outbox(member(9)))
    reporter.open_session(SEED, [], [], PeerInfo(True, math.inf, ""), 0.0)
    reporter.add(result(job("a"), 0, 1, bytes(DURABILITY.unsafe_bytes)), 0.0)
    assert reporter.full
    reporter.close_session()
    assert not reporter.full
    reporter.add(result(job("a"), 1, 2, bytes(DURABILITY.unsafe_bytes)), 0.0)
    assert reporter.full


def test_results_that_no_seed_takes_are_spilled_once():
    out = Outbox(member(9))
    reporter = Reporter(out)
    reporter.allow_spills("1")
    for now, entry in enumerate(RESULTS[:2]):
        reporter.add(entry, now)
        reporter.poll(now)
        reporter.poll(reporter.deadline)
        assert out.take() == [Spill("1", (entry,))]


def test_the_first_seed_hears_which_children_were_queued_here_before_it():
    out, child = Outbox(member(9)), job("child")
    reporter = Reporter(out)
    reporter.add(child, 0.0, can_wait=True)
    reporter.hold_child(child.id)
    reporter.open_session(SEED, [], [], PeerInfo(True, math.inf, ""), 1.0)
    assert [send.message.spawned for send in out.take() if child in send.message.entries] == [
        (child.id,)
    ]
