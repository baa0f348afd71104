"""Starts a peer's workers, and shares its CPUs, GPUs and memory out among them.

Libraries read their thread counts and visible GPUs once, as they load. So a worker is made for one
number of CPUs and one set of GPUs, and a call of another size gets a new worker in its place.
"""

from collections.abc import Iterator

from swimpool.stealing.config import Config
from swimpool.stealing.execution.worker_state import KILLED, READY, STARTING, WorkerState
from swimpool.stealing.protocol.effects import StartWorker
from swimpool.stealing.protocol.events import WorkerDied
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Capacity, Size
from swimpool.stealing.settings import EXECUTION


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
        self.ends_at = now + config.time_limit_s
        self.broken: str | None = None  # why no worker can be started

    def __getitem__(self, number: int) -> WorkerState:
        return self._by_number[number]

    def free(self, now: float) -> Capacity:
        cpus, gpus, memory_bytes = (
            self.capacity.cpus,
            self.capacity.gpus,
            self.capacity.memory_bytes,
        )
        for worker in self.workers:
            if worker.busy:
                cpus -= worker.size.cpus
                gpus -= worker.size.gpus or 0
                memory_bytes -= worker.size.memory_bytes
        return Capacity(cpus, gpus, memory_bytes, self.ends_at - now)

    @property
    def stopped(self) -> int:
        return sum(worker.stopped_at is not None for worker in self.workers)

    def held(self) -> Iterator[Range]:
        """The calls of a stopped worker do not count, since a copy of them has been queued."""
        for worker in self.workers:
            if worker.stopped_at is None:
                yield from worker.given
            yield from worker.staged

    def is_running(self, size: Size) -> bool:
        return any(worker.busy and worker.size == size for worker in self.workers)

    def top_up(self, queued_calls: int) -> None:
        """A shared run starts all its workers at once, and a private one as calls need them."""
        if not self._lacks(wanted := self._config.workers):
            return
        if not self._config.shared:
            in_use = sum(worker.process is READY or worker.busy for worker in self.workers)
            wanted = min(wanted, max(1, in_use + queued_calls))
        while self._lacks(wanted):
            self._start(1, None)

    def worker_for(self, size: Size, idle: list[WorkerState]) -> WorkerState:
        """Takes one out of `idle`, or else starts one in the place of one of them."""
        for worker in idle:
            gpus = None if worker.gpus is None else len(worker.gpus)
            if (worker.threads, gpus) == (size.cpus, size.gpus):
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
        return len(self.workers) - len(self._replaced) < wanted and not self.broken

    def _choose_gpus(self, count: int) -> tuple[int, ...]:
        """Prefers those that no worker has, so that none need be replaced."""
        in_use = {gpu for each in self.workers if each.busy for gpu in each.gpus or ()}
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
