"""Decides which queued calls go to which worker, and what capacity is left for stolen ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.execution.failures import Failures
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import READY, WorkerState
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Capacity
from swimpool.stealing.settings import EXECUTION


class Dispatcher:
    def __init__(
        self,
        config: Config,
        queue: RunQueue,
        pool: WorkerPool,
        chunker: Chunker,
        blobs: BlobCache,
        failures: Failures,
        reporter: Reporter,
    ) -> None:
        self._config = config
        self._queue = queue
        self._pool = pool
        self._chunker = chunker
        self._blobs = blobs
        self._failures = failures
        self._reporter = reporter
        self.looks_ahead = False  # the capacity that `dispatch` returned is that of a busy worker
        self.out_of_time_at = math.inf  # from then on, calls like its last would not end in time

    def dispatch(self, now: float) -> Capacity | None:
        """Starts what fits. Returns the capacity for which more calls should be stolen."""
        if not self._config.shared and not self._queue.calls:  # the quick way; nothing is stolen
            return None
        pool, workers = self._pool, self._pool.workers
        for worker in pool.with_waiting_calls:
            if worker.only_waits:
                self._run_child_in(worker, now)
        idle = [worker for worker in workers if worker.idle]
        free = pool.free(now) if idle and not pool.is_full else None
        deques = self._queue.in_turn(deepest_first=not (idle and pool.all_lend))
        for queue in deques:
            if queue.size.duration_s:
                self._hand_back_if_too_long(queue, now)
            free = free and self._fill(queue, free, idle, now)
        first = deques[0] if deques else None
        spare = free if idle and free and free.cpus and not pool.is_full else None
        self.looks_ahead = not spare
        for worker in workers:
            if not worker.wants_next:
                continue
            if first and first.calls and (first.size, first.depth) == (worker.size, worker.depth):
                self._feed_ahead(worker, first, now)
            runs_out = worker.wants_next and not (spare or self._queue.calls or pool.least_depth())
            if runs_out and all(map(self._chunker.is_quick, worker.given)):
                # A worker that is about to run out counts as free, so that stealing starts early.
                spare = pool.free(now).less(worker.size, -1)
        return spare

    def run_staged(self, worker: WorkerState, now: float) -> None:
        """Runs a staged chunk once its blobs are here and, if it is a repeat, its start is safe."""
        if missing := self._blobs.missing(name for r in worker.staged for name in r.blobs):
            self._blobs.fetch(missing, now)
            worker.look_again_at(math.inf)
        elif worker.process is READY:
            if not worker.start_mark:
                self._record_starts(worker, now)
            mark = worker.start_mark
            if not mark or now >= worker.deadline or self._reporter.is_safe(mark):
                self._run(worker, worker.unstage(), now)

    def in_hand(self) -> Iterator[Range]:
        return chain(self._pool.held(), self._failures.held())

    def _record_starts(self, worker: WorkerState, now: float) -> None:
        if repeats := [staged for staged in worker.staged if staged.watch or staged.strikes]:
            worker.await_start(*self._reporter.record_starts(repeats, now))

    def _run_child_in(self, worker: WorkerState, now: float) -> None:
        """Lets a waiting call's worker make the calls that it waits for, if they suit it."""
        parent = worker.waiting[-1]
        if not (parent.lends_worker and parent.awaited) or parent.can_go_on or worker.is_outdated:
            return
        job = parent.missing[parent.awaited.job][0]
        queue, needs = self._queue.deque_of(job), job.needs
        if queue is None or not (queued := queue.of_job(job.id)):
            return
        # Whatever ends the worker would take its waiting calls along.
        is_risky = queued[0].strikes or (
            needs and (needs.timeout_s < math.inf or needs.worker_calls)
        )
        if is_risky or self._pool.is_full:
            return
        has_room = self._pool.free(now).holds(replace(job.size, gpus=0) if needs else job.size)
        if has_room and worker.is_made_for(job.size) and not self._failures.bars(queued[0]):
            worker.stage(self._chunker.cut(queue, queued[0], lambda _: False), job.size)
            self.run_staged(worker, now)

    def _fill(
        self, queue: RangeDeque, free: Capacity, idle: list[WorkerState], now: float
    ) -> Capacity | None:
        """Gives idle workers calls of one deque. Returns the capacity that later deques may use."""
        pool, size, ends_at = self._pool, queue.size, self._pool.ends_at
        while queue.calls and idle and free.holds(size):
            if pool.is_full or queue.depth < pool.least_depth():
                return free
            first = self._next_range(queue, now)
            if first is None:
                return None if queue.calls else free
            worker = pool.worker_for(first.job, idle)
            chunk = self._chunker.cut(queue, first, self._is_runnable, worker.calls_sent)
            worker.stage(chunk, size)
            self.run_staged(worker, now)
            free = free.less(size)
            self.out_of_time_at = ends_at - size.duration_s if size.duration_s else math.inf
        # Small calls must not take each CPU that comes free while a large one waits for several.
        is_blocked = queue.calls and not pool.is_running(size) and queue.depth >= pool.least_depth()
        return free.less(size) if is_blocked else free

    def _feed_ahead(self, worker: WorkerState, queue: RangeDeque, now: float) -> None:
        """Lets a chunk wait in a busy worker, unless thieves may want its few calls."""
        front, chunker = queue.front(), self._chunker
        plenty = queue.calls >= EXECUTION.feed_ahead_calls * self._config.workers
        brief = plenty and worker.had_backlog and chunker.is_brief(front)
        quick = chunker.is_quick(front) and (plenty or not chunker.is_worth_stealing(front))
        if (brief or quick) and self._may_send_ahead(front):
            chunk = chunker.cut(queue, front, self._may_send_ahead, worker.calls_sent)
            self._run(worker, chunk, now)

    def _hand_back_if_too_long(self, queue: RangeDeque, now: float) -> None:
        while queue.calls and now + queue.size.duration_s > self._pool.ends_at:
            self.out_of_time_at = min(self.out_of_time_at, now)
            self._reporter.hand_back(queue.take(queue.front(), len(queue.front())), now)

    def _next_range(self, queue: RangeDeque, now: float) -> Range | None:
        """Only one call that may kill its peer runs here at a time, so an innocent one can end."""
        while queue.calls:
            first: Range | None = queue.front()
            if first and _may_kill(first) and any(map(_may_kill, self._under_way())):
                first = next((queued for queued in queue if not _may_kill(queued)), None)
            if not first or not self._failures.bars(first):
                return first
            self._reporter.hand_back(queue.take(first, len(first)), now)
        return None

    def _under_way(self) -> Iterator[Range]:
        waiting = {id(each.call) for w in self._pool.with_waiting_calls for each in w.waiting}
        return (held for held in self.in_hand() if id(held) not in waiting)

    def _is_runnable(self, queued: Range) -> bool:
        return not self._failures.bars(queued) and not self._blobs.missing(queued.blobs)

    def _may_send_ahead(self, queued: Range) -> bool:
        """Whether it can queue in a busy worker, where its start would go unrecorded."""
        return not queued.watch and self._is_runnable(queued)

    def _run(self, worker: WorkerState, chunk: list[Range], now: float) -> None:
        chunker = self._chunker
        blobs = {name: self._blobs.data[name] for part in chunk for name in part.blobs}
        quick = not worker.busy and (chunker.is_quick(chunk[0]) or chunker.is_brief(chunk[0]))
        worker.run(chunk, blobs, chunker.expected_s(chunk) if quick else None, now)


def _may_kill(calls: Range) -> bool:
    return calls.strikes >= EXECUTION.alone_from_strikes
