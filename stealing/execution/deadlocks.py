"""Ends the waits that nothing else would: waiting calls hold the memory or GPUs that a child needs.

If the child's own ancestors leave room for it, another waiting call is ended, to run again later.
Otherwise the child fails, unless a thief takes it first.
"""

import math

from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.ledger.entries import Job, Outcome
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import amounts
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
        ancestors = self._with_ancestors(child.job)
        has_room = self._pool.free(now, ancestors).holds(child.job.size)
        self.deadline = self._blocked[1] + NESTING.make_room_s + self._no_room_s * (not has_room)
        if now < self.deadline:
            return
        self._blocked, self.deadline = None, now
        if has_room:
            others = [each for each in self._pool.with_waiting_calls if each not in ancestors]
            max(others, key=lambda each: self._relief(each, child.job)).kill()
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

    def _with_ancestors(self, job: Job) -> list[WorkerState]:
        """The workers in which they wait, as far as their line stays on this peer."""
        workers = self._pool.with_waiting_calls
        waiting = {each.call.span(): (w, each.call.job) for w in workers for each in w.waiting}
        found: dict[WorkerState, None] = {}
        while job.parent in waiting:
            worker, job = waiting[job.parent]
            found[worker] = None
        return list(found)

    def _relief(self, worker: WorkerState, job: Job) -> tuple[int, int]:
        memory_bytes = sum(each.call.job.size.memory_bytes for each in worker.waiting)
        return len(worker.gpus or ()) * bool(job.size.gpus), memory_bytes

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
