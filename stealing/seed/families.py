"""The seed's part in trees of calls: whose children they are, and who waits for their results.

Inputs   the jobs that peers report; `Await`; accepted results; aborts
Outputs  entries for the log; `ChildResults` for parents' peers; drops, by way of `Recovery`

Children outlive an attempt at their parent, and their results are kept for the next. When the
parent has a result or is aborted, its unfinished descendants are aborted, and all are retired.

Invariant: a child is pending only while the call that last reported it is needed.
"""

from collections.abc import Iterable

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.accepted import Accepted, in_batches
from swimpool.stealing.ledger.entries import Aborted, Blob, Job, Outcome, Span, weight_bytes
from swimpool.stealing.ledger.job_state import JobState
from swimpool.stealing.protocol.messages import Await, ChildResults
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Move, spawned_hop
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.settings import DURABILITY, NESTING

JOB_STATE_BYTES = 2048  # about what the ledger takes for a job, besides its inputs and results


class Families:
    def __init__(self, out: Outbox, blobs: BlobCache, log: Log, recovery: Recovery) -> None:
        self._out = out
        self._blobs = blobs
        self._log = log
        self._ledger = ledger = log.ledger
        self._recovery = recovery
        self._children: dict[JobId, dict[int, dict[JobId, None]]] = {}  # of this launch, by parent
        self._with_children: set[bytes] = set()  # lineages, of earlier launches
        self._waiting: dict[JobId, dict[PeerId, Member]] = {}  # while the job has pending calls
        self._unsent: dict[Member, list[Accepted]] = {}
        self._finished: dict[JobId, int] = {}  # the oldest first, with their sizes
        self._finished_bytes = 0
        for state in ledger.jobs.values():
            if state.job and state.job.parent:
                self._note(state.job, state.job.parent, is_asked=bool(state.asked))
        for job, calls in list(self._children.items()):
            for call in list(calls):
                if not ledger.needed(job, call, call + 1):
                    self.release(Span(job, call, call + 1))

    def has_children(self, job: Job) -> bool:
        return job.lineage in self._with_children or job.id in self._children

    def peers_waiting_for(self, job: JobId) -> Iterable[Member]:
        return self._waiting.get(job, {}).values()

    def shape(self) -> tuple[int, int]:
        """How many calls have pending children, and the depth of the deepest of those children."""
        states = (self._ledger.jobs[job] for job in self._child_jobs())
        pending = [state.job for state in states if state.pending and state.job]
        return len({job.parent for job in pending}), max((job.depth for job in pending), default=0)

    def on_blob(self, blob: Blob) -> None:
        self._blobs.add(blob)
        if self._log.record(blob):
            self._ledger.take_blobs()  # the cache has it

    def on_job(self, job: Job, sender: Member, is_held: bool, now: float) -> None:
        """`is_held` tells whether the sender has queued it."""
        assert job.parent
        known, whole = self._ledger.jobs.get(job.id), Span(job.id, 0, job.count)
        if not self._is_needed(job.parent):
            self._recovery.drop_from(sender.id, job.parent)
            self._recovery.drop_from(sender.id, whole)
            if not (known and known.job):  # or its children would pass for needed
                self._recovery.drop(whole)
                self.release(whole)
                self._retire(job.id)
            return
        if not (known and known.job == job and _is_wanted(known, 0, job.count)):
            self._log.record(job)
            self._note(job, job.parent, is_asked=True)
        self._send_results(job, sender, [whole], now)
        if is_held:
            held = Move(job.id, 0, job.count, sender.id, spawned_hop(sender.id))
            self._recovery.on_report(sender.id, (held,), now)
        else:
            self._recovery.note_orphans(job.id)

    def on_await(self, message: Await, sender: Member, now: float) -> None:
        if not self._is_needed(message.parent):
            self._recovery.drop_from(sender.id, message.parent)
            return
        by_job: dict[JobId, list[Span]] = {}
        for span in message.children:
            by_job.setdefault(span.job, []).append(span)
        unknown = []
        for job, spans in by_job.items():
            state = self._ledger.jobs.get(job)
            if state and state.job and all(_is_wanted(state, s.start, s.stop) for s in spans):
                self._send_results(state.job, sender, spans, now)
            else:
                unknown.append(job)
        if unknown:
            self._out.send(sender, ChildResults((), tuple(unknown)))

    def on_accepted(self, state: JobState, sender: Member) -> None:
        """The job's latest result is new."""
        accepted = state.undelivered[-1]
        result = accepted.result
        if result.job in self._waiting:
            has_it = result.peer == sender.id and result.outcome is Outcome.RETURNED
            for peer in self._waiting[result.job].values():
                if not (has_it and peer.id == sender.id):
                    self._unsent.setdefault(peer, []).append(accepted)
        if result.job in self._children:
            self.release(Span(result.job, result.start, result.stop))
        self._keep_if_finished(state)

    def abort(self, span: Span) -> None:
        self._abort(span)
        self.release(span)
        if state := self._ledger.jobs.get(span.job):
            self._keep_if_finished(state)

    def release(self, ended: Span) -> None:
        """These calls need their descendants no longer."""
        spans = [ended]
        for span in spans:
            calls = self._children.get(span.job, {})
            indices = range(span.start, span.stop)
            for call in [c for c in min(indices, calls, key=len) if c in indices and c in calls]:
                for child in calls.pop(call):
                    state = self._ledger.jobs.get(child)
                    if state and state.job and state.job.parent == Span(span.job, call, call + 1):
                        spans.append(Span(child, 0, state.job.count))
                        if state.pending:
                            self._abort(spans[-1])
                        self._retire(child)
            if not calls:
                self._children.pop(span.job, None)

    def flush(self) -> None:
        for peer, results in self._unsent.items():
            for batch in in_batches(results, DURABILITY.message_bytes):
                self._out.send(peer, ChildResults(batch))
        self._unsent.clear()

    def _is_needed(self, call: Span) -> bool:
        return bool(self._ledger.needed(call.job, call.start, call.stop))

    def _child_jobs(self) -> Iterable[JobId]:
        families = (jobs for calls in self._children.values() for jobs in calls.values())
        return (job for jobs in families for job in jobs if job in self._ledger.jobs)

    def _note(self, job: Job, parent: Span, *, is_asked: bool) -> None:
        if is_asked:
            self._children.setdefault(parent.job, {}).setdefault(parent.start, {})[job.id] = None
        elif (state := self._ledger.jobs.get(parent.job)) and state.job:
            self._with_children.add(state.job.lineage)

    def _send_results(self, job: Job, peer: Member, spans: list[Span], now: float) -> None:
        """Those of these calls that there are now, and all that are yet to come."""
        state = self._ledger.jobs[job.id]
        for accepted in state.undelivered:
            if any(
                s.start < accepted.result.stop and accepted.result.start < s.stop for s in spans
            ):
                self._unsent.setdefault(peer, []).append(accepted)
        if state.pending:
            self._waiting.setdefault(job.id, {})[peer.id] = peer
            if missing := self._blobs.missing(job.blobs):
                self._blobs.expect(missing, peer, now)
                self._blobs.fetch(missing, now)

    def _abort(self, span: Span) -> None:
        if self._log.record(Aborted(span)):
            self._recovery.drop(span)

    def _keep_if_finished(self, state: JobState) -> None:
        """Past the limit, the oldest results go. A next attempt would compute those again."""
        job = state.job
        if state.pending or not (job and job.parent):
            return
        self._waiting.pop(job.id, None)
        size = JOB_STATE_BYTES + len(job.inputs)
        size += sum(weight_bytes(accepted.result) for accepted in state.undelivered)
        self._finished_bytes += size - self._finished.pop(job.id, 0)
        self._finished[job.id] = size
        while self._finished_bytes > NESTING.kept_bytes and len(self._finished) > 1:
            self._forget(next(iter(self._finished)))

    def _forget(self, job: JobId) -> None:
        state = self._ledger.jobs[job]
        parent = state.job and state.job.parent
        assert parent
        if state.pending:  # a result of it was voided
            self._finished_bytes -= self._finished.pop(job)
        else:
            self._children.get(parent.job, {}).get(parent.start, {}).pop(job, None)
            self._retire(job)

    def _retire(self, job: JobId) -> None:
        self._ledger.retire(job)
        self._waiting.pop(job, None)
        self._finished_bytes -= self._finished.pop(job, 0)


def _is_wanted(state: JobState, start: int, stop: int) -> bool:
    """Whether this launch has asked for these calls, and each is done or pending."""
    undone = state.done.gaps(start, stop)
    return not state.asked.gaps(start, stop) and not any(state.pending.gaps(*p) for p in undone)
