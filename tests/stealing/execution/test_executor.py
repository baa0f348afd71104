"""The executor, with its dispatcher and supervisor. The tests answer for its workers."""

from dataclasses import replace

from pytest import approx

from swimpool.stealing.ledger.entries import Blob, Crashed, Outcome, Result, Span, Started
from swimpool.stealing.protocol.effects import Halt, KillWorker, RunChunk, StartWorker
from swimpool.stealing.protocol.events import (
    CallsDone,
    ChunkEnded,
    Halted,
    Loaded,
    WorkerContinued,
    WorkerDied,
    WorkerReady,
    WorkerStopped,
)
from swimpool.stealing.protocol.messages import Ack, Ask, Drop, Fetch, Fetched, Grant, Report
from swimpool.stealing.protocol.ranges import Move, Range
from swimpool.stealing.resources import Needs
from swimpool.stealing.settings import EXECUTION
from tests.stealing.harness import JOB, ME, OTHER, SEED, Harness, grant, leadership
from tests.stealing.parts import bounds

WORKER = 1


def ready(workers=1):
    peer = Harness(SEED, OTHER, workers=workers)
    peer.drive(peer.blobs, peer.executor, peer.reporter).follow(leadership())
    peer.give(WorkerReady(WORKER))
    peer.out.take()
    return peer


def in_first_call(stop, of=JOB):
    peer = ready()
    peer.give(grant(0, stop, of=of))
    assert started(peer) == [(0, 1)]
    peer.out.take()
    return peer


def started(peer):
    return bounds(calls for chunk in peer.take(RunChunk) for calls in chunk.ranges)


def finish_call(peer, seconds=1.0):
    peer.give(CallsDone(WORKER, 1, Outcome.RETURNED, b"value", seconds))
    peer.give(ChunkEnded(WORKER))


def mine(start, stop, hop=1):
    return Move(JOB.id, start, stop, ME.id, hop)


def entries(reports, kind):
    return [entry for report in reports for entry in report.entries if isinstance(entry, kind)]


def test_it_runs_and_reports_its_calls_in_order_and_then_has_capacity_to_spare():
    peer = in_first_call(2)
    finish_call(peer)
    assert (started(peer), peer.executor.spare) == ([(1, 2)], None)
    finish_call(peer)
    assert bounds(entries(peer.take(Report), Result)) == [(0, 1), (1, 2)]
    assert (peer.executor.held(), peer.executor.spare.cpus) == ([], 1)


def test_calls_wait_for_their_blob_which_is_fetched_from_the_victim():
    peer = ready()
    peer.give(grant(0, 1, of=replace(JOB, blobs=(b"data",))), OTHER)
    assert (peer.sent(Fetch), started(peer)) == ([(OTHER, Fetch((b"data",)))], [])
    peer.give(Fetched((Blob(b"data", b"bytes"),), ()), OTHER)
    assert [chunk.blobs for chunk in peer.take(RunChunk)] == [{b"data": b"bytes"}]


def test_a_call_that_may_kill_its_peer_runs_only_once_its_start_is_safe():
    peer = ready()
    peer.give(Grant((Range(JOB, 0, 1, hop=1, strikes=1),)))
    [report] = peer.take(Report)
    assert report.entries == (Started(Span(JOB.id, 0, 1), ME.id, ME.host),)
    assert started(peer) == []
    peer.give(Ack(report.session, received=report.number + 1, safe=report.number + 1))
    assert started(peer) == [(0, 1)]


def test_calls_that_it_has_disowned_do_not_run_when_their_grant_comes_late():
    peer = ready()
    peer.give(Ask(1, (mine(0, 4),)))
    assert peer.reported("disowned") == [mine(0, 4)]
    peer.give(grant(0, 6), OTHER)
    assert sorted(bounds(peer.executor.held())) == [(4, 5), (5, 6)]
    peer.give(grant(0, 4, hop=2))
    assert (0, 4) in bounds(peer.executor.held())


def test_no_start_is_recorded_while_an_order_waits_for_a_halt():
    peer = ready(workers=2)
    peer.give(grant(0, 1))
    peer.give(WorkerReady(WORKER + 1))
    peer.give(Drop((Span(JOB.id, 0, 2),)))
    peer.out.take()
    peer.give(Grant((Range(JOB, 1, 2, hop=1, strikes=1),)))
    assert entries(peer.take(Report), Started) == []
    peer.give(Halted(WORKER, reached=1))
    assert bounds(peer.executor.held()) == [(0, 1)]


def test_a_recall_halts_the_worker_and_takes_back_what_it_has_not_begun():
    peer = in_first_call(8)
    finish_call(peer, seconds=1e-6)
    assert started(peer) == [(1, 8)]
    peer.out.take()
    peer.give(Ask(1, (mine(1, 8),), recall=True))
    assert peer.take(Halt | Report) == [Halt(WORKER)]
    peer.give(Halted(WORKER, reached=3))
    [answer] = peer.take(Report)
    assert (answer.answered, answer.moves, answer.disowned) == (1, (mine(1, 3),), (mine(3, 8),))


def test_only_its_own_seed_can_make_it_drop_calls_and_kill_their_worker():
    peer, drop = in_first_call(4), Drop((Span(JOB.id, 0, 4),))
    peer.give(drop, OTHER)
    assert (peer.take(Halt), peer.executor.queued_calls) == ([], 3)
    peer.give(drop, SEED)
    peer.give(Halted(WORKER, reached=1))
    assert (peer.wait_for(KillWorker), peer.now) == ([KillWorker(WORKER)], EXECUTION.least_kill_s)
    peer.give(WorkerDied(WORKER, reached=1, how="was killed"))
    assert peer.executor.held() == []


def test_a_crash_sends_one_call_back_to_the_seed_and_the_rest_to_a_new_worker():
    peer = in_first_call(8)
    finish_call(peer, seconds=1e-6)
    assert started(peer) == [(1, 8)]
    peer.give(WorkerDied(WORKER, reached=2, how="had a segmentation fault"))
    [start] = peer.take(StartWorker)
    peer.wait(1)
    reports = peer.take(Report)
    assert [crash.span for crash in entries(reports, Crashed)] == [Span(JOB.id, 1, 2)]
    assert reports[-1].disowned == (mine(1, 2),)
    peer.give(WorkerReady(start.worker))
    assert started(peer) == [(2, 8)]


def test_a_timeout_counts_from_when_the_worker_has_loaded_the_call():
    peer = in_first_call(1, of=replace(JOB, needs=Needs(timeout_s=5.0)))
    peer.wait(20)
    peer.give(Loaded(WORKER))
    peer.wait_for(KillWorker)
    assert peer.now == approx(25)
    peer.give(WorkerDied(WORKER, reached=1, how="was killed"))
    peer.wait(1)
    assert [each.outcome for each in entries(peer.take(Report), Result)] == [Outcome.TIMED_OUT]


def test_the_call_of_a_stopped_worker_is_queued_again_until_the_worker_continues():
    peer = in_first_call(1)
    peer.give(WorkerStopped(WORKER, reached=1))
    assert peer.executor.queued_calls == 1
    peer.give(WorkerContinued(WORKER))
    assert (peer.executor.queued_calls, bounds(peer.executor.held())) == (0, [(0, 1)])
