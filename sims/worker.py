"""A worker process: it spends simulated time on calls, and signs each result with a token."""

from __future__ import annotations

import math
from collections import deque
from typing import TYPE_CHECKING

from swimpool.sims.record import Execution, Fate, pack_tokens
from swimpool.sims.rooms import check_room
from swimpool.sims.workload import Quirk
from swimpool.stealing.ledger.entries import Job, Outcome
from swimpool.stealing.protocol.effects import RunChunk, StartWorker
from swimpool.stealing.protocol.events import (
    CallsDone,
    CannotLoad,
    ChunkEnded,
    Halted,
    Loaded,
    WorkerDied,
    WorkerEvent,
    WorkerReady,
)
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import PLAIN, host_key

if TYPE_CHECKING:
    from swimpool.sims.element import Element

PIPE_S = 0.0001
CANNOT_LOAD = b"No module named 'model'"


class Worker:
    def __init__(self, element: Element, order: StartWorker) -> None:
        self._element = element
        self._world = element.world
        self._number = number = order.worker
        self.order = order
        self.size = PLAIN  # of the call that it is in
        self._loaded = False  # whether it is past the first call of a range
        self._todo: deque[tuple[int, Range] | None] = deque()  # by serial; None ends a chunk
        self._reached = 0
        self._finished: list[Execution] = []  # of the range that it is in, and not yet sent
        self._outbox: deque[WorkerEvent] = deque()
        self._alive = True
        self.running: Execution | None = None
        element.time.after(self._world.worker_start_s, self._tell, WorkerReady(number))

    def run(self, chunk: RunChunk) -> None:
        serial = chunk.serial
        for part in chunk.ranges:
            self._world.audit.on_chunk(self._element, part, chunk.blobs)
            if host_key(self._element.host) in part.avoid_hosts:
                call = self._world.program.first_call[part.job.id] + part.start
                detail = f"{self._element} runs call {call}, which was to be kept from its host"
                self._world.audit.fail("repeats move", detail, call)
            self._todo.append((serial, part))
            serial += len(part)
        self._todo.append(None)
        if not self.running:
            self._element.time.after(PIPE_S, self._next)

    def halt(self) -> Halted:
        self._todo = deque(item for item in self._todo if item is None)
        self._loaded = False
        self._flush(Outcome.RETURNED)
        return Halted(self._number, self._reached)

    def die(self, how: str, fate: Fate) -> None:
        self._tell(WorkerDied(self._number, self._reached, how))
        self.abort(fate)

    def abort(self, fate: Fate) -> None:
        if self.running:
            self._world.record.end(self.running, fate)
        self._alive, self.running = False, None

    def _next(self) -> None:
        while self._alive and self._todo and not self.running:
            item = self._todo.popleft()
            if item is None:
                self._tell(ChunkEnded(self._number))
                continue
            serial, part = item
            if not self._element.can_load:
                self._reached = serial + len(part)
                self._tell(CannotLoad(self._number, len(part), True, CANNOT_LOAD))
                continue
            if len(part) > 1:
                self._todo.appendleft((serial + 1, part.part(part.start + 1, part.stop)))
            self._reached = serial + 1
            call = self._world.program.first_call[part.job.id] + part.start
            if self._world.program.workload.quirks.get(call) is Quirk.UNLOADABLE:
                self._refuse(call)
                continue
            if not self._loaded and part.job.needs and part.job.needs.timeout_s < math.inf:
                self._tell(Loaded(self._number))
            self._loaded = len(part) > 1
            self._begin(part.job, part.start, len(part) == 1)

    def _refuse(self, call: int) -> None:
        """The error is signed like a result, so the audit sees if another call fails with it."""
        self._flush(Outcome.RETURNED)
        self._loaded = False
        execution = self._world.record.begin(call, self._element.life, self._number)
        execution.raised = True
        self._world.record.end(execution, Fate.FINISHED)
        self._tell(CannotLoad(self._number, 1, False, pack_tokens([execution])))

    def _begin(self, job: Job, index: int, last: bool) -> None:
        world, self.size = self._world, job.size
        call = world.program.first_call[job.id] + index
        self.running = execution = world.record.begin(call, self._element.life, self._number)
        world.audit.on_execution(execution)
        if job.needs or world.rooms:
            check_room(self._element, self, call)
        if job.hosts:
            execution.local = host_key(self._element.host) in job.hosts
        quirk = world.program.workload.quirks.get(call)
        if quirk is Quirk.CRASHES_ONCE and len(world.record.by_call[call]) > 1:
            quirk = None
        quirk = world.sick.get(self._element.host, quirk)
        if quirk is not Quirk.HANGS:
            seconds = world.program.seconds[call]
            if quirk in (Quirk.RAISES, Quirk.CRASHES):
                seconds = min(seconds, world.failing_s)
            self._element.time.after(seconds, self._end, execution, quirk, last)

    def _end(self, execution: Execution, quirk: Quirk | None, last: bool) -> None:
        if not self._alive:
            return
        if quirk is Quirk.KILLS_ELEMENT and self._world.calls_may_kill:
            self._element.kill()
        elif quirk in (Quirk.CRASHES, Quirk.CRASHES_ONCE):
            self.die("was killed by SIGSEGV", Fate.CRASHED)
        else:
            if quirk is Quirk.RAISES:
                self._flush(Outcome.RETURNED)
            self._world.record.end(execution, Fate.FINISHED)
            execution.raised = quirk is Quirk.RAISES
            self._finished.append(execution)
            self.running = None
            if quirk is Quirk.RAISES:
                self._flush(Outcome.RAISED)
            elif last or not self._todo[0]:
                self._flush(Outcome.RETURNED)
            self._next()

    def _flush(self, outcome: Outcome) -> None:
        done, self._finished = self._finished, []
        if done:
            seconds = sum(self._world.program.seconds[execution.call] for execution in done)
            if outcome is Outcome.RAISED:
                seconds = min(seconds, self._world.failing_s)
            self._tell(CallsDone(self._number, len(done), outcome, pack_tokens(done), seconds))

    def _tell(self, event: WorkerEvent) -> None:
        if self._alive:
            self._outbox.append(event)
            if len(self._outbox) == 1:
                self._element.time.after(PIPE_S, self._drain)

    def _drain(self) -> None:
        events, self._outbox = self._outbox, deque()
        self._element.deliver_all(events)
