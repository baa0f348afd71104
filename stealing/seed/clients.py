"""What this peer's script has asked for. It outlasts a term: a deposed seed may be seed again."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

from swimpool.p2p.wire import PeerId
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import (
    Blob,
    Job,
    Outcome,
    Recorded,
    Span,
    Wanted,
    Withdrawn,
    weight_bytes,
)
from swimpool.stealing.ledger.state import Accepted, Ledger
from swimpool.stealing.protocol.client import (
    Answer,
    Barrier,
    Cancel,
    Deliver,
    Finish,
    KnownJob,
    Lead,
    Lookup,
    Request,
    Submit,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.host_health import HostHealth
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.recovery import Recovery

CANCEL_TIMEOUT_S = 2.0  # a call whose holder has not given it up by then is not cancelled
MAX_DELIVERY_BYTES = 4 << 20  # unless one result is larger


@dataclass(slots=True)
class Want:
    job: Job
    calls: IntervalSet  # neither delivered nor cancelled
    whole: bool  # the script submitted the job itself, and will not come back to it


class Client:
    def __init__(self) -> None:
        self.inbox: deque[Request] = deque()  # waits while the peer is not the seed
        self.began_in = 0  # the term in which the script passed `Pool()`
        self.wants: dict[JobId, Want] = {}
        self.pinned: set[BlobId] = set()
        self.known: dict[bytes, dict[JobId, tuple[Job, list[Span]]]] = {}  # by function key
        self.known_by_id: dict[JobId, Job] = {}
        self.finish: Finish | None = None
        self.congested = False

    def needed_blobs(self) -> set[BlobId]:
        return self.pinned.union(*(want.job.blobs for want in self.wants.values()))

    def begin(self, term: int, launch: str, ledger: Ledger) -> Lead:
        self.began_in = term
        jobs = []
        for job_id, state in ledger.jobs.items():
            if job := state.job:
                spans = [Span(job_id, a, b) for a, b in IntervalSet([*state.done, *state.pending])]
                self.known.setdefault(job.function_key, {})[job_id] = job, spans
                self.known_by_id[job_id] = job
                jobs.append(KnownJob(job_id, job.name, job.function_key, bool(state.asked)))
        return Lead(term, tuple(jobs), tuple(ledger.recorded.values()), launch)


@dataclass(slots=True)
class _Cancel:
    token: int
    undecided: list[Span]
    deadline: float
    cancelled: list[Span] = field(default_factory=list)
    asks: dict[tuple[PeerId, JobId, int], int] = field(default_factory=dict)  # by holder, job, hop


class ClientServer:
    """Serves a desk during one term."""

    def __init__(
        self,
        out: Outbox,
        desk: Client,
        blobs: BlobCache,
        journal: Log,
        recovery: Recovery,
        sessions: Followers,
        health: HostHealth,
    ) -> None:
        self._out = out
        self._desk = desk
        self._blobs = blobs
        self._journal = journal
        self._ledger = journal.ledger
        self._recovery = recovery
        self._sessions = sessions
        self._health = health
        self._deliveries: list[Accepted] = []
        self._cancels: list[_Cancel] = []
        self.deadline = math.inf
        for want in list(desk.wants.values()):
            self._enter(want.job, list(want.calls), want.whole)

    def dismiss(self) -> None:
        """The term is over. What was promised to the script is kept."""
        self.flush()
        for cancel in self._cancels:
            self._out.emit(Answer(cancel.token, tuple(cancel.cancelled)))

    def offer(self, accepted: Accepted) -> bool:
        """Delivers what the script wants of a result. Returns whether that was all of it."""
        job_id = accepted.result.job
        want = self._desk.wants.get(job_id)
        if want is None:
            return False
        parts = tuple(part for a, b in accepted.parts for part in want.calls.within(a, b))
        whole = parts == accepted.parts
        if parts:
            if accepted.result.outcome is not Outcome.RETURNED and (
                remark := self._health.remark(want.job.name, accepted.result)
            ):
                accepted = replace(accepted, remark=remark)
            self._deliveries.append(accepted if whole else replace(accepted, parts=parts))
            self._strike(want, parts)
        return whole

    def serve(self, now: float) -> None:
        desk = self._desk
        while desk.inbox:
            match request := desk.inbox.popleft():
                case Submit():
                    self._on_submit(request)
                case Cancel():
                    deadline = now + CANCEL_TIMEOUT_S
                    self._cancels.append(_Cancel(request.token, list(request.spans), deadline))
                case Lookup():
                    found = desk.known.get(request.function_key, {}).values()
                    spans = tuple(span for _, spans in found for span in spans)
                    self._out.emit(Answer(request.token, spans, tuple(job for job, _ in found)))
                case Barrier():
                    self.flush()
                    self._out.emit(Answer(request.token, reused=self._ledger.reused))
                case Recorded():
                    self._journal.record(request)
                case Finish():
                    desk.finish = request
        if self._cancels:
            self._cancels = [cancel for cancel in self._cancels if not self._try(cancel, now)]
        self.deadline = self._cancels[0].deadline if self._cancels else math.inf

    def flush(self) -> None:
        start = size = 0
        for at, accepted in enumerate(self._deliveries):
            weight = weight_bytes(accepted.result)
            if size and size + weight > MAX_DELIVERY_BYTES:
                self._out.emit(Deliver(tuple(self._deliveries[start:at])))
                start, size = at, 0
            size += weight
        if size:
            self._out.emit(Deliver(tuple(self._deliveries[start:])))
            self._deliveries.clear()

    def _on_submit(self, submit: Submit) -> None:
        desk = self._desk
        for blob in submit.blobs:
            self._blobs.add(blob)
            desk.pinned.add(blob.id)
        for job in submit.jobs:
            desk.wants[job.id] = Want(job, IntervalSet([(0, job.count)]), True)
            if desk.known_by_id.pop(job.id, None):
                desk.known[job.function_key].pop(job.id, None)
            self._enter(job, [(0, job.count)], True)
        by_job: dict[JobId, list[tuple[int, int]]] = {}
        for span in submit.spans:
            by_job.setdefault(span.job, []).append((span.start, span.stop))
        for job_id, parts in by_job.items():
            job = desk.known_by_id[job_id]
            want = desk.wants.setdefault(job_id, Want(job, IntervalSet(), False))
            for start, stop in parts:
                want.calls.add(start, stop)
            self._enter(job, parts, False)
        desk.pinned.difference_update(submit.forget)

    def _enter(self, job: Job, parts: list[tuple[int, int]], whole: bool) -> None:
        """Makes the ledger want these calls, and delivers those that it has."""
        ledger, journal = self._ledger, self._journal
        state = ledger.jobs.get(job.id)
        work_left = state is None or any(state.done.gaps(a, b) for a, b in parts)
        if work_left and journal.keeps_entries:
            for name in job.blobs:
                if name not in ledger.blobs and name in self._blobs.data:
                    ledger.blobs[name] = None
                    journal.append(Blob(name, self._blobs.data[name]))
        # An earlier seed's pickles of the same job may differ, and ours are the ones at hand.
        if state is None or state.job is None or (work_left and whole and state.job != job):
            journal.record(job)
            if parts != [(0, job.count)]:
                for start, stop in IntervalSet(parts).gaps(0, job.count):
                    journal.record(Withdrawn(Span(job.id, start, stop)))
        else:
            for start, stop in parts:
                journal.record(Wanted(Span(job.id, start, stop)))
        if work_left:
            self._recovery.orphaned.setdefault(job.id, False)
        if state:
            state.undelivered = [kept for kept in state.undelivered if not self.offer(kept)]

    def _strike(self, want: Want, parts: tuple[tuple[int, int], ...]) -> None:
        for start, stop in parts:
            want.calls.remove(start, stop)
        if not want.calls:
            del self._desk.wants[want.job.id]
            if want.whole:
                self._ledger.retire(want.job.id)

    def _try(self, cancel: _Cancel, now: float) -> bool:
        """Cancels what nobody holds and recalls the rest. Returns whether that is over."""
        if not self._sessions.calling_roll:
            recalls: dict[PeerId, list[Move]] = {}
            cancel.undecided = [s for s in cancel.undecided if self._decide(s, cancel, recalls)]
            for holder, moves in recalls.items():
                number = self._recovery.ask(holder, moves, recall=True)
                cancel.asks.update({(holder, move.job, move.hop): number for move in moves})
        if cancel.undecided and now < cancel.deadline:
            return False
        self.flush()
        self._out.emit(Answer(cancel.token, tuple(cancel.cancelled)))
        return True

    def _decide(self, span: Span, cancel: _Cancel, recalls: dict[PeerId, list[Move]]) -> bool:
        """Returns whether a holder has yet to answer for a part of the span."""
        want = self._desk.wants.get(span.job)
        if want is None:
            return False
        holders, waiting = self._recovery.holders, False
        for low, high in want.calls.within(span.start, span.stop):
            for start, stop, hold in holders.within(span.job, low, high):
                number = cancel.asks.get((hold.peer, span.job, hold.hop))
                session = self._sessions.open.get(hold.peer)
                if number is None:
                    move = Move(span.job, start, stop, hold.peer, hold.hop)
                    recalls.setdefault(hold.peer, []).append(move)
                waiting |= number is None or session is None or session.answered < number
            for start, stop in holders.unheld(span.job, low, high):
                cancel.cancelled.append(Span(span.job, start, stop))
                self._journal.record(Withdrawn(cancel.cancelled[-1]))
                self._strike(want, ((start, stop),))
        return waiting
