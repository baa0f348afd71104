"""Starts a peer's workers, and shares its CPUs, GPUs and memory out among them.

Libraries read their thread counts and visible GPUs once, as they load. So a worker is made for one
number of CPUs and one set of GPUs, and a call of another size gets a new worker.
"""

from swimpool.stealing.config import Config
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.protocol.effects import KillWorker, StartWorker
from swimpool.stealing.protocol.events import WorkerDied
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.resources import Capacity, Size

MAX_FAILED_STARTS = 3


class WorkerPool:
    def __init__(self, out: Outbox, config: Config, now: float) -> None:
        self._out = out
        self._config = config
        self._room = config.room
        self._started = 0
        self._retired = 0  # of the slots
        self._failed_starts = 0
        self.slots: dict[int, WorkerState] = {}
        self.ends_at = now + config.time_limit_s
        self.broken: str | None = None  # why no worker can be started

    @property
    def short_handed(self) -> bool:
        return len(self.slots) - self._retired < self._config.workers and not self.broken

    def free(self, now: float) -> Capacity:
        cpus, gpus, memory_bytes = self._room.cpus, self._room.gpus, self._room.memory_bytes
        for slot in self.slots.values():
            if slot.chunks or slot.staged:
                cpus -= slot.size.cpus
                gpus -= slot.size.gpus or 0
                memory_bytes -= slot.size.memory_bytes
        return Capacity(cpus, gpus, memory_bytes, self.ends_at - now)

    def is_running(self, size: Size) -> bool:
        return any(slot.busy and slot.size == size for slot in self.slots.values())

    def top_up(self, waiting_calls: int) -> None:
        """A share of a cluster is there to be used. A laptop's cores are taken as needed."""
        wanted = self._config.workers
        if not self._config.shared:
            in_use = sum(slot.ready or slot.busy for slot in self.slots.values())
            wanted = min(wanted, max(1, in_use + waiting_calls))
        while len(self.slots) - self._retired < wanted:
            self._start(1, None)

    def engage(self, size: Size, idle: list[WorkerState]) -> WorkerState:
        """A worker for a call that fits, in place of one of `idle`. It may not be ready yet."""
        for slot in idle:
            if slot.threads == size.cpus and size.gpus == (
                None if slot.gpus is None else len(slot.gpus)
            ):
                idle.remove(slot)
                break
        else:
            slot = self._replace(size, idle)
        slot.size = size
        return slot

    def kill(self, slot: WorkerState) -> None:
        slot.ready, slot.killed = False, True
        self._out.emit(KillWorker(slot.number))

    def on_ready(self, slot: WorkerState) -> None:
        slot.ready, self._failed_starts = not slot.killed, 0

    def on_death(self, event: WorkerDied) -> None:
        slot = self.slots.pop(event.worker)
        self._retired -= slot.retired
        if not slot.ready and not slot.killed:
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILED_STARTS * self._config.workers:
                self.broken = event.how

    def _replace(self, size: Size, idle: list[WorkerState]) -> WorkerState:
        gpus = None if size.gpus is None else self._choose_gpus(size.gpus)
        # An idle worker may still hold memory on its GPUs.
        for slot in list(self.slots.values()):
            if gpus and not slot.killed and not set(gpus).isdisjoint(slot.gpus or ()):
                self._retire(slot, idle)
        if not self.short_handed and idle:
            self._retire(min(idle, key=lambda slot: slot.since), idle)
        return self._start(size.cpus, gpus)

    def _choose_gpus(self, count: int) -> tuple[int, ...]:
        slots = self.slots.values()
        in_use = {gpu for slot in slots if slot.busy for gpu in slot.gpus or ()}
        warm = {gpu for slot in slots if not slot.killed for gpu in slot.gpus or ()}
        free = [gpu for gpu in range(self._room.gpus) if gpu not in in_use]
        return tuple(sorted(sorted(free, key=warm.__contains__)[:count]))

    def _retire(self, slot: WorkerState, idle: list[WorkerState]) -> None:
        if slot in idle:
            idle.remove(slot)
        slot.retired = True
        self._retired += 1
        self.kill(slot)

    def _start(self, threads: int, gpus: tuple[int, ...] | None) -> WorkerState:
        self._started += 1
        slot = self.slots[self._started] = WorkerState(self._started, threads, gpus)
        self._out.emit(StartWorker(slot.number, threads, gpus))
        return slot
