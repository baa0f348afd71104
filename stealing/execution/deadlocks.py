"""Ends the waits that nothing else would: waiting calls hold the memory or GPUs that a child needs.

If the child's own ancestors leave room for it, another waiting call is ended, to run again later.
Otherwise the child fails, unless a thief takes it first.
"""

import math
from collections.abc import Container
from dataclasses import replace

from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config
from swimpool.stealing.execution.parent import Parent
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.ledger.entries import Job, Outcome
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Capacity, amounts
from swimpool.stealing.settings import NESTING


class Deadlocks:
    def __init__(
        self, me: Member, config: Config, queue: RunQueue, pool: WorkerPool, reporter: Reporter
    ) -> None:
        self._me = me
        self._no_room_s = config.timing.no_room_s
        self._queue = queue
        self._pool = pool
        self._reporter = reporter
        self._blocked: tuple[Range, float] | None = None  # and since when
        self.deadline = math.inf

    def poll(self, now: float) -> None:
        """Call it after all that fits has been started."""
        child, self.deadline = self._blocked_child(now), math.inf
        if child is None:
            self._blocked = None
            return
        if self._blocked is None or self._blocked[0].job is not child.job:
            self._blocked = child, now
        ancestors = self._ancestors(child.job)
        has_room = self._room_beside(ancestors, now).holds(child.job.size)
        self.deadline = self._blocked[1] + NESTING.make_room_s + self._no_room_s * (not has_room)
        if now < self.deadline:
            return
        self._blocked, self.deadline = None, now
        if has_room:
            workers = self._pool.with_waiting_calls
            max(workers, key=lambda each: self._relief(each, child.job, ancestors)).kill()
        else:
            self._fail(child, now)

    def _blocked_child(self, now: float) -> Range | None:
        pool = self._pool
        if not (pool.with_waiting_calls and self._queue.calls):
            return None
        if any(each.busy or (each.waiting and not each.only_waits) for each in pool.workers):
            return None
        deepest = next(deque for deque in self._queue.in_turn() if deque.calls)
        size, free = deepest.size, pool.free(now)
        lacks = size.memory_bytes > free.memory_bytes or (size.gpus or 0) > free.gpus
        return deepest.front() if lacks and deepest.depth >= max(1, pool.least_depth()) else None

    def _ancestors(self, job: Job) -> dict[Parent, WorkerState]:
        """With the workers in which they wait, as far as their line stays on this peer."""
        workers = self._pool.with_waiting_calls
        waiting = {each.call.span(): (each, w) for w in workers for each in w.waiting}
        found = {}
        while job.parent in waiting:
            parent, found[parent] = waiting[job.parent]
            job = parent.call.job
        return found

    def _room_beside(self, ancestors: dict[Parent, WorkerState], now: float) -> Capacity:
        workers = dict.fromkeys(ancestors.values())
        free = self._pool.free(now, workers)
        others_bytes = sum(_others_bytes(each, ancestors) for each in workers)
        return replace(free, memory_bytes=free.memory_bytes + others_bytes)

    def _relief(
        self, worker: WorkerState, job: Job, ancestors: dict[Parent, WorkerState]
    ) -> tuple[int, ...]:
        """A worker in which an ancestor waits too is the last resort."""
        is_unrelated = worker not in ancestors.values()
        gpus = len(worker.gpus or ()) * bool(job.size.gpus) * is_unrelated
        memory_bytes = _others_bytes(worker, ancestors)
        return bool(gpus or memory_bytes), is_unrelated, gpus, memory_bytes

    def _fail(self, child: Range, now: float) -> None:
        size = child.job.size
        text = (
            f"needs {amounts(size.cpus, size.gpus or None, size.memory_bytes)}, but the calls that "
            f"wait for it hold so much of what {self._me.host} has that it could never start. Ask "
            "for less for those in pool.options(): a waiting call keeps its memory and GPUs."
        )
        for calls in self._queue.remove(child.job.id, child.start, child.stop):
            self._reporter.add(
                calls.result(Outcome.UNFIT, text.encode(), self._me.id, 0.0, now), now
            )


def _others_bytes(worker: WorkerState, ancestors: Container[Parent]) -> int:
    return sum(each.call.job.size.memory_bytes for each in worker.waiting if each not in ancestors)
