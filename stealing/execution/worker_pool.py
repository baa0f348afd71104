"""Starts a peer's workers, and shares its CPUs, GPUs and memory out among them.

Libraries read their thread counts and visible GPUs once, as they load. So a worker is made for one
number of CPUs and one set of GPUs, and a call of another size gets a new worker in its place.

A worker in which calls only wait does not count, and another is started beside it. The calls of
depth d or less may take up d + 1 processes for each worker that the peer is to have. So processes
grow with the depth of a tree and not its size, and a child of the deepest waiting call always fits.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from swimpool.stealing.config import Config
from swimpool.stealing.execution.parent import Parent
from swimpool.stealing.execution.worker_state import KILLED, STARTING, WorkerState
from swimpool.stealing.ledger.entries import Job
from swimpool.stealing.protocol.effects import StartWorker
from swimpool.stealing.protocol.events import WorkerDied
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Capacity, Size
from swimpool.stealing.settings import EXECUTION, NESTING


class WorkerPool:
    def __init__(self, out: Outbox, config: Config, now: float) -> None:
        self._out = out
        self._config = config
        self.capacity = config.capacity
        self._started = 0
        self._replaced: set[int] = set()  # killed to make way for another, and not yet dead
        self._failed_starts = 0
        self._by_number: dict[int, WorkerState] = {}
        self.workers = self._by_number.values()
        self.with_waiting_calls: dict[WorkerState, None] = {}
        self.ends_at = now + config.time_limit_s
        self.broken: str | None = None  # why no worker can be started

    def __getitem__(self, number: int) -> WorkerState:
        return self._by_number[number]

    def free(self, now: float, workers: Iterable[WorkerState] | None = None) -> Capacity:
        """What all workers leave, or else these."""
        cpus, gpus, memory_bytes = (
            self.capacity.cpus,
            self.capacity.gpus,
            self.capacity.memory_bytes,
        )
        for worker in self.workers if workers is None else workers:
            if worker.busy:
                cpus -= worker.size.cpus
                gpus -= worker.size.gpus or 0
                memory_bytes -= worker.size.memory_bytes
            elif worker.waiting:
                gpus -= worker.size.gpus or 0
            for parent in worker.waiting:
                memory_bytes -= parent.call.job.size.memory_bytes
        return Capacity(max(0, cpus), gpus, memory_bytes, self.ends_at - now)

    @property
    def is_full(self) -> bool:
        """Whether as many calls run as may, whatever workers are idle."""
        wanted = self._config.workers
        return len(self.workers) > wanted and sum(each.busy for each in self.workers) >= wanted

    @property
    def all_lend(self) -> bool:
        """Whether every waiting call runs its own children, so that idle workers act as thieves."""
        return all(each.waiting[-1].lends_worker for each in self.with_waiting_calls)

    def least_depth(self) -> int:
        """Of the calls for which it has a process."""
        if not self.with_waiting_calls:
            return 0
        wanted = self._config.workers
        depths = sorted(each.depth for each in self.workers if each.busy or each.waiting)
        levels = range(len(depths) // wanted, 0, -1)
        return next((n for n in levels if bisect_right(depths, n - 1) >= wanted * n), 0)

    @property
    def waiting_calls(self) -> int:
        return sum(len(worker.waiting) for worker in self.with_waiting_calls)

    @property
    def stopped(self) -> int:
        return sum(worker.stopped_at is not None for worker in self.workers)

    def held(self) -> Iterator[Range]:
        """The calls of a stopped worker do not count, since a copy of them has been queued."""
        for worker in self.workers:
            if worker.stopped_at is None:
                yield from worker.given
            yield from worker.staged
            yield from (parent.call for parent in worker.waiting)

    def is_running(self, size: Size) -> bool:
        return any(worker.busy and worker.size == size for worker in self.workers)

    def top_up(self, queued_calls: int) -> None:
        """A shared run starts all its workers at once, and a private one as calls need them."""
        if not self._lacks(wanted := self._config.workers):
            return
        if not self._config.shared:
            in_use = sum(worker.idle or worker.busy for worker in self.workers)
            wanted = min(wanted, max(not self.with_waiting_calls, in_use + queued_calls))
        while self._lacks(wanted):
            self._start(1, None)

    def trim(self, now: float) -> float:
        """Ends the workers that are left over from waiting calls. Returns when to look again."""
        if not self._has(self._config.workers + 1):
            return math.inf
        worker = min((w for w in self.workers if w.idle), key=lambda w: w.since, default=None)
        due_at = worker.since + NESTING.spare_worker_s if worker else math.inf
        if worker and now >= due_at:
            self.retire(worker)
        return max(now, due_at)

    def wait(self, worker: WorkerState, now: float) -> list[Range]:
        self.with_waiting_calls[worker] = None
        return worker.wait(now)

    def resume(self, worker: WorkerState, now: float) -> None:
        worker.resume(now)
        if not worker.waiting:
            del self.with_waiting_calls[worker]

    def take_waiting_calls(self, worker: WorkerState) -> list[Parent]:
        """Of a worker that is dead, or no longer heard."""
        self.with_waiting_calls.pop(worker, None)
        parents, worker.waiting = worker.waiting, []
        return parents

    def worker_for(self, job: Job, idle: list[WorkerState]) -> WorkerState:
        """Takes one out of `idle`, or else starts one in the place of one of them."""
        size = job.size
        for worker in idle:
            if worker.is_made_for(size) and job.calls_left(worker.calls_sent) > 0:
                idle.remove(worker)
                return worker
        chosen = None if size.gpus is None else self._choose_gpus(size.gpus)
        # An idle worker may still hold memory on its GPUs.
        for worker in self.workers if chosen else ():
            if worker.process is not KILLED and set(chosen or ()) & set(worker.gpus or ()):
                self._replace(worker, idle)
        if idle and not self._lacks(self._config.workers):
            self._replace(min(idle, key=lambda worker: worker.since), idle)
        return self._start(size.cpus, chosen)

    def retire(self, worker: WorkerState) -> None:
        """Ends an idle worker. Another takes its place at once."""
        self._replaced.add(worker.number)
        worker.kill()

    def on_ready(self, worker: WorkerState) -> None:
        worker.on_ready()
        self._failed_starts = 0

    def on_death(self, event: WorkerDied) -> None:
        self._replaced.discard(event.worker)
        if self._by_number.pop(event.worker).process is STARTING:
            self._failed_starts += 1
            if self._failed_starts >= EXECUTION.failed_starts * self._config.workers:
                self.broken = event.how

    def _lacks(self, wanted: int) -> bool:
        return not self._has(wanted) and not self.broken

    def _has(self, wanted: int) -> bool:
        count = len(self.workers) - len(self._replaced)
        for worker in self.with_waiting_calls:
            count -= not worker.busy
        return count >= wanted

    def _choose_gpus(self, count: int) -> tuple[int, ...]:
        """Prefers those that no worker has, so that none need be replaced."""
        in_use = {gpu for w in self.workers if w.busy or w.waiting for gpu in w.gpus or ()}
        had = {
            gpu for each in self.workers if each.process is not KILLED for gpu in each.gpus or ()
        }
        free = [gpu for gpu in range(self.capacity.gpus) if gpu not in in_use]
        return tuple(sorted(sorted(free, key=had.__contains__)[:count]))

    def _replace(self, worker: WorkerState, idle: list[WorkerState]) -> None:
        if worker in idle:
            idle.remove(worker)
        self.retire(worker)

    def _start(self, threads: int, gpus: tuple[int, ...] | None) -> WorkerState:
        self._started += 1
        start = StartWorker(self._started, threads, gpus)
        worker = WorkerState(self._out, start, self._config.timing.announce_after_s)
        self._by_number[worker.number] = worker
        return worker
