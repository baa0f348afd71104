"""Serves the script during one term.

State    results on their way to the script; cancellations that wait for a holder's answer
Inputs   the `Client`'s requests; results that the ledger has accepted
Outputs  entries for the log; `Deliver` and `Answer` for the script

Invariant: each call that the script wants is delivered once, or cancelled, and never both.
"""

import math
from dataclasses import dataclass, field, replace

from swimpool.p2p.wire import PeerId
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import Interval, IntervalSet
from swimpool.stealing.ledger.accepted import Accepted, in_batches
from swimpool.stealing.ledger.entries import (
    Blob,
    Job,
    Outcome,
    Recorded,
    Span,
    Voided,
    Wanted,
    Withdrawn,
)
from swimpool.stealing.protocol.client import (
    Abort,
    Answer,
    Barrier,
    Cancel,
    Deliver,
    Lookup,
    Submit,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.seed.client import Client, Want
from swimpool.stealing.seed.families import Families
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.host_health import HostHealth
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.seed.result_checks import ResultChecks
from swimpool.stealing.settings import DURABILITY, RECOVERY


@dataclass(slots=True)
class _Cancel:
    token: int
    undecided: list[Span]
    deadline: float
    cancelled: list[Span] = field(default_factory=list)
    asks: dict[tuple[PeerId, JobId, int], int] = field(default_factory=dict)  # by holder, job, hop


class ScriptService:
    def __init__(
        self,
        out: Outbox,
        client: Client,
        blobs: BlobCache,
        log: Log,
        recovery: Recovery,
        followers: Followers,
        health: HostHealth,
        families: Families,
        checks: ResultChecks,
    ) -> None:
        self._out = out
        self._client = client
        self._blobs = blobs
        self._log = log
        self._ledger = log.ledger
        self._recovery = recovery
        self._followers = followers
        self._health = health
        self._families = families
        self._deliveries: list[Accepted] = []
        self._cancels: list[_Cancel] = []
        self._checks = checks
        self._unentered = list(client.wants)  # the script has asked for them in an earlier term
        self.deadline = math.inf
        self._enter_earlier_wants()

    def serve(self, now: float) -> None:
        if self._unentered:
            self._enter_earlier_wants()
        for request in self._client.requests(self._checks.are_done):
            match request:
                case Submit():
                    for blob in request.blobs:
                        self._blobs.add(blob)
                    for job, parts, whole in self._client.add(request):
                        self._enter(job, parts, whole)
                case Cancel():
                    deadline = now + RECOVERY.cancel_timeout_s
                    self._cancels.append(_Cancel(request.token, list(request.spans), deadline))
                case Abort():
                    self._abort(request)
                case Lookup():
                    self._out.emit(self._client.look_up(request))
                case Barrier():
                    self.flush()
                    self._out.emit(Answer(request.token, reused=self._ledger.reused))
                case Recorded() | Voided():
                    self._log.record(request)
                    self._log.hurry()  # the script is already acting on it
        if self._cancels:
            self._cancels = [
                cancel for cancel in self._cancels if not self._advance_cancel(cancel, now)
            ]
        self.deadline = self._cancels[0].deadline if self._cancels else math.inf

    def offer(self, accepted: Accepted) -> bool:
        """Delivers what the script wants of a result. Returns whether that was all of it."""
        want = self._client.wants.get(accepted.result.job)
        if want is None:
            return False
        parts: tuple[Interval, ...] = ()
        for start, stop in accepted.parts:
            parts += tuple(want.calls.within(start, stop))
        whole = parts == accepted.parts
        if parts:
            if accepted.result.outcome is not Outcome.RETURNED and (
                remark := self._health.remark(want.job.name, accepted.result)
            ):
                accepted = replace(accepted, remark=remark)
            self._deliveries.append(accepted if whole else replace(accepted, parts=parts))
            self._remove(want, parts)
        return whole

    def flush(self) -> None:
        if self._deliveries:
            for batch in in_batches(self._deliveries, DURABILITY.message_bytes):
                self._out.emit(Deliver(batch))
            self._deliveries.clear()

    def dismiss(self) -> None:
        """The term is over, but the script still gets what it was promised."""
        self.flush()
        for cancel in self._cancels:
            self._out.emit(Answer(cancel.token, tuple(cancel.cancelled)))

    def _enter_earlier_wants(self) -> None:
        if self._checks.are_done(self._unentered):
            for want in filter(None, map(self._client.wants.get, self._unentered)):
                self._enter(want.job, list(want.calls), want.whole)
            self._unentered.clear()

    def _enter(self, job: Job, parts: list[Interval], whole: bool) -> None:
        """Makes the ledger want these calls, and delivers those that it has."""
        ledger, log = self._ledger, self._log
        state = ledger.jobs.get(job.id)
        work_left = state is None or any(state.done.gaps(a, b) for a, b in parts)
        for name in job.blobs if work_left else ():
            if ledger.lacks_blob(name) and name in self._blobs.data:
                log.record(Blob(name, self._blobs.data[name]))
                ledger.take_blobs()  # the cache has it
        # An earlier seed's pickles of the same job may differ, and ours are the ones at hand.
        if state is None or state.job is None or (work_left and whole and state.job != job):
            log.record(job)
            if parts != [(0, job.count)]:
                for start, stop in IntervalSet(parts).gaps(0, job.count):
                    log.record(Withdrawn(Span(job.id, start, stop)))
        else:
            for start, stop in parts:
                log.record(Wanted(Span(job.id, start, stop)))
        if work_left:
            self._recovery.note_orphans(job.id)
        if state:
            ledger.take_results(job.id, self.offer)

    def _remove(self, want: Want, parts: tuple[Interval, ...]) -> None:
        if self._client.remove(want, parts):
            self._ledger.retire(want.job.id)

    def _abort(self, abort: Abort) -> None:
        aborted = []
        for span in abort.spans:
            if want := self._client.wants.get(span.job):
                for start, stop in want.calls.within(span.start, span.stop):
                    aborted.append(Span(span.job, start, stop))
                    self._families.abort(aborted[-1])
                    self._remove(want, ((start, stop),))
        self.flush()
        self._out.emit(Answer(abort.token, tuple(aborted)))

    def _advance_cancel(self, cancel: _Cancel, now: float) -> bool:
        """Cancels what nobody holds and recalls the rest. Returns whether that is over."""
        if not self._followers.calling_roll:
            recalls: dict[PeerId, list[Move]] = {}
            cancel.undecided = [
                s for s in cancel.undecided if self._cancel_or_recall(s, cancel, recalls)
            ]
            for holder, moves in recalls.items():
                number = self._recovery.ask(holder, moves, recall=True)
                cancel.asks.update({(holder, move.job, move.hop): number for move in moves})
        if cancel.undecided and now < cancel.deadline:
            return False
        self.flush()
        self._out.emit(Answer(cancel.token, tuple(cancel.cancelled)))
        return True

    def _cancel_or_recall(
        self, span: Span, cancel: _Cancel, recalls: dict[PeerId, list[Move]]
    ) -> bool:
        """Returns whether a holder has yet to answer for a part of the span."""
        want, state = self._client.wants.get(span.job), self._ledger.jobs.get(span.job)
        calls = want.calls if want else state.pending if state else IntervalSet()
        ownership, waiting = self._recovery.ownership, False
        for low, high in calls.within(span.start, span.stop):
            for start, stop, hold in ownership.within(span.job, low, high):
                number = cancel.asks.get((hold.peer, span.job, hold.hop))
                session = self._followers.open.get(hold.peer)
                if number is None:
                    move = Move(span.job, start, stop, hold.peer, hold.hop)
                    recalls.setdefault(hold.peer, []).append(move)
                waiting |= number is None or session is None or session.answered < number
            for start, stop in ownership.unheld(span.job, low, high):
                cancel.cancelled.append(Span(span.job, start, stop))
                self._log.record(Withdrawn(cancel.cancelled[-1]))
                self._families.release(cancel.cancelled[-1])  # of an attempt that was lost
                if want:
                    self._remove(want, ((start, stop),))
        return waiting
