"""Queues the children of this peer's calls, and brings their results back to those calls.

    running -> waiting   the call says so. It frees its CPUs, and keeps its process, memory and GPUs
    waiting -> running   what it waits for has come. It goes on at once, even with no CPU free,
                         since its next step may be to abort the calls that have them

Inputs   what calls submit and abort; this peer's own results; the seed's `ChildResults`
Outputs  jobs, for the queue and the `Reporter`; `Await` for the seed; results, for workers

A child goes straight into this peer's queue, unless the ledger may know it or it cannot run here.
Then the seed places it. A value that is returned here is passed on at once; all else comes by way
of the seed, which sends a job's results to whoever has reported it.

Invariant: a parent gets each result once, and whatever it lacks, the seed is asked for again.
"""

import math
from collections.abc import Iterator

from cachetools import LRUCache

from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.parent import Parent
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import KILLED, WorkerState
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Aborted, Job, Result, Span
from swimpool.stealing.protocol.events import Spawned, Unwanted
from swimpool.stealing.protocol.messages import Await, ChildResults
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range, spawned_hop
from swimpool.stealing.settings import EXECUTION, NESTING

MAX_REPORTED_BLOBS = 4096  # a forgotten one is reported again
MAX_AWAITED_SPANS = 4096  # in one message


class Children:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        queue: RunQueue,
        pool: WorkerPool,
        blobs: BlobCache,
        reporter: Reporter,
    ) -> None:
        self._out = out
        self._shared = config.shared
        self._queue = queue
        self._pool = pool
        self._blobs = blobs
        self._reporter = reporter
        self._hop = spawned_hop(out.me.id)
        self._parents: dict[JobId, list[Parent]] = {}  # that lack a result of this job
        self._reported: LRUCache[BlobId, None] = LRUCache(MAX_REPORTED_BLOBS)
        self._asked_in = 0  # a session
        self._ask_at = math.inf
        self._has_timeouts = False  # some parent may have had one
        self.deadline = math.inf

    def needed_blobs(self) -> Iterator[BlobId]:
        for worker in self._pool.workers:
            for parent in worker.all_parents():
                yield from parent.last_blobs
                yield from (name for job, _ in parent.missing.values() for name in job.blobs)

    def on_spawned(self, worker: WorkerState, event: Spawned, now: float) -> None:
        job, voided, reporter = event.job, event.voided, self._reporter
        assert job.parent
        parent = worker.parent_in(job.parent)
        parent.last_blobs = job.blobs
        self._has_timeouts |= parent.call.job.needs is not None
        for blob in event.blobs:
            self._blobs.add(blob)
            if self._shared and blob.id not in self._reported:
                self._reported[blob.id] = None
                reporter.add(blob, now, can_wait=True)
        if not self._parents:
            self._asked_in, self._ask_at = reporter.session, now + NESTING.await_again_s
        parents = self._parents.setdefault(job.id, [])
        is_new = not (parents or voided or parent.call.has_children)
        if parent not in parents:
            parents.append(parent)
        if voided:
            parent.expect(job, voided.span.start, voided.span.stop)
            reporter.add(voided, now)
        else:
            parent.expect(job, 0, job.count)
        reporter.add(job, now, can_wait=True)
        if is_new and self._pool.capacity.holds(job.size):
            self._queue.push(Range(job, 0, job.count, self._hop))
            reporter.hold_child(job.id)
        else:
            reporter.hurry()

    def on_unwanted(self, worker: WorkerState, event: Unwanted, now: float) -> None:
        parent = worker.parent_in(event.parent)
        for span in event.children:
            if span.job in parent.missing:
                parent.forget(span.job, span.start, span.stop)
                self._review(span.job)
            self._reporter.add(Aborted(span), now)
        self._reporter.hurry()

    def on_returned(self, job: Job, result: Result) -> None:
        """A child has returned on this peer."""
        if job.id in self._parents:
            self._pass_on(Accepted(0, result, ((result.start, result.stop),)))
        elif not self._queue.of_job(job.id):
            self._reporter.hurry()  # its parent may be waiting for just this

    def on_results(self, message: ChildResults, now: float) -> None:
        for accepted in message.results:
            self._pass_on(accepted)
        for job in message.unknown:
            for parent in self._parents.get(job, ())[:1]:
                self._reporter.add(parent.missing[job][0], now)

    def on_seed_lost(self, now: float) -> None:
        """Its stream has broken, perhaps with results on their way."""
        self._ask_at = min(self._ask_at, now + EXECUTION.record_start_s)

    def forget(self, parent: Parent) -> list[Span]:
        """The attempt is over. Returns its children that no other call here waits for."""
        spans = parent.missing_spans()
        jobs, parent.missing = parent.missing, {}
        for job in jobs:
            self._review(job)
        return [span for span in spans if span.job not in self._parents]

    def poll(self, now: float) -> None:
        """Call it while any call waits."""
        self.deadline = math.inf
        for worker in list(self._pool.with_waiting_calls):
            if worker.process is KILLED or worker.stopped_at is not None:
                continue
            for parent in worker.waiting if self._has_timeouts else ():
                if (timeout_at := parent.timeout_at) < math.inf:
                    self.deadline = min(self.deadline, timeout_at, now + EXECUTION.timeout_tick_s)
                    if now >= timeout_at and worker.process is not KILLED:
                        worker.kill(timed_out=parent.call)
            innermost = worker.waiting[-1]
            if worker.only_waits and innermost.can_go_on and self._is_on_record(innermost, now):
                self._pool.resume(worker, now)
        if self._shared and self._parents:
            self._ask_again(now)

    def _pass_on(self, accepted: Accepted) -> None:
        if parents := self._parents.get(job := accepted.result.job):
            for parent in parents:
                parent.take(accepted)
            self._review(job)

    def _review(self, job: JobId) -> None:
        self._parents[job] = [parent for parent in self._parents[job] if job in parent.missing]
        if not self._parents[job]:
            del self._parents[job]

    def _is_on_record(self, parent: Parent, now: float) -> bool:
        """A repeat may kill its peer as soon as it goes on, as it may when it starts."""
        if not (parent.call.watch or parent.call.strikes):
            return True
        parent.start_mark = parent.start_mark or self._reporter.record_starts([parent.call], now)
        mark, until = parent.start_mark
        self.deadline = min(self.deadline, until if now < until else math.inf)
        return now >= until or self._reporter.is_safe(mark)

    def _ask_again(self, now: float) -> None:
        reporter = self._reporter
        if not reporter.seed:
            return
        if now >= self._ask_at or self._asked_in != reporter.session:
            self._asked_in, self._ask_at = reporter.session, now + NESTING.await_again_s
            for parent in (each for worker in self._pool.workers for each in worker.all_parents()):
                spans = parent.missing_spans()
                for at in range(0, len(spans), MAX_AWAITED_SPANS):
                    some = tuple(spans[at : at + MAX_AWAITED_SPANS])
                    self._out.send(reporter.seed, Await(parent.call.span(), some))
        self.deadline = min(self.deadline, self._ask_at)
