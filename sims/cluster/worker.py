"""A worker process: it spends simulated time on calls, and returns each execution's token."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from swimpool.sims.clock import PIPE_S, Pipe
from swimpool.sims.cluster.attempt import Attempt
from swimpool.sims.cluster.environment import Environment
from swimpool.sims.cluster.parent import Parent
from swimpool.sims.trace import CANNOT_LOAD, Execution, Fate, PeerTrace, pack_tokens
from swimpool.sims.workload import CallFault
from swimpool.stealing.ids import BlobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Outcome
from swimpool.stealing.protocol import events
from swimpool.stealing.protocol.effects import RunChunk, StartWorker
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import PLAIN, Size, host_key


@dataclass(eq=False)
class Worker:
    _env: Environment
    _peer: PeerTrace
    order: StartWorker
    _pipe: Pipe
    _siblings: Iterable[Worker]  # all of the peer's workers
    _kill_element: Callable[[], None]
    _forecast: Callable[[], float]

    def __post_init__(self) -> None:
        self._number = self.order.worker
        self.size = PLAIN  # of the call that it is in
        self._loaded = False  # whether it is past the first call of a range
        self._todo: deque[tuple[int, Range] | None] = deque()  # with serials; None ends a chunk
        self._reached = 0  # the serial after the last call that it has begun
        self._finished: list[Execution] = []  # of the range that it is in, and not yet sent
        self._blobs: dict[BlobId, bytes] = {}
        self._attempt: Attempt | None = None  # if the call that it is in checkpoints
        self._parent: Parent | None = None  # if it has children
        self._waiting: list[Parent] = []
        self._has_halted_itself = False
        self._chunks = 0  # whose end the peer has not heard of
        self.alive = True
        self.running: Execution | None = None
        self._pipe.time.after(
            self._env.worker_start_s, self._tell, events.WorkerReady(self._number)
        )

    def run(self, chunk: RunChunk) -> None:
        serial = chunk.serial
        self._blobs |= chunk.blobs
        self._has_halted_itself &= self._chunks > 0
        self._chunks += 1
        if chunk.results is not None:
            self._resume(chunk, chunk.results)
            return
        for part in () if self._has_halted_itself else chunk.ranges:
            self._env.call_checks.on_chunk(self._peer, part, chunk.blobs)
            self._todo.append((serial, part))
            serial += len(part)
        self._todo.append(None)
        if not self.running:
            self._pipe.time.after(PIPE_S, self._next)

    def on_chunk_ended(self) -> None:
        self._chunks -= 1

    def sizes(self) -> list[Size]:
        """What its calls take up. A parent that has waited goes on without a free CPU."""
        sizes = [replace(parent.call.job.size, cpus=0) for parent in self._waiting]
        if self.running:
            has_waited = self._parent and self._parent.has_waited
            sizes.append(replace(self.size, cpus=0) if has_waited else self.size)
        return sizes

    def halt(self) -> events.Halted:
        self._todo = deque(item for item in self._todo if item is None)
        self._loaded = False
        self._flush(Outcome.RETURNED)
        return events.Halted(self._number, self._reached)

    @property
    def can_linger(self) -> bool:
        return self.running is not None and self._attempt is not None

    def warn(self, grace_s: float) -> None:
        """Its call saves after the step that it is in, and then the worker exits."""
        assert self.running and self._attempt
        self.running.lingers_until = self._env.clock.now + grace_s
        self._attempt.warn(self._exit_after_saving)

    def _exit_after_saving(self) -> None:
        self._tell(events.DoneLingering(self._number))
        self.abort(Fate.INTERRUPTED)

    def die(self, how: str, fate: Fate) -> None:
        self._tell(events.WorkerDied(self._number, self._reached, how))
        self.abort(fate)

    def abort(self, fate: Fate) -> None:
        if self.running:
            self._env.trace.close(self.running, fate)
        for parent in self._waiting:
            parent.stop_waiting()
            self._env.trace.close(parent.execution, Fate.INTERRUPTED if self.running else fate)
        self.alive, self.running, self._waiting = False, None, []

    def _next(self) -> None:
        while self.alive and self._todo and not self.running:
            item = self._todo.popleft()
            if item is None:
                self._tell(events.ChunkEnded(self._number))
                continue
            serial, part = item
            if not self._peer.can_load:
                self._reached = serial + len(part)
                self._tell(events.CannotLoad(self._number, len(part), True, CANNOT_LOAD))
                continue
            if len(part) > 1:
                self._todo.appendleft((serial + 1, part.part(part.start + 1, part.stop)))
            self._reached = serial + 1
            call = self._env.program.calls(part.job.id, part.start, part.stop)[0]
            if self._env.program.workload.call_faults.get(call) is CallFault.UNLOADABLE:
                self._refuse(call)
                continue
            if not self._loaded and part.job.needs and part.job.needs.timeout_s < math.inf:
                self._tell(events.Loaded(self._number))
            self._loaded = len(part) > 1
            self._begin(part.part(part.start, part.start + 1), call, len(part) == 1)

    def _refuse(self, call: int) -> None:
        """The error carries a token, so that a check notices if another call fails with it."""
        self._flush(Outcome.RETURNED)
        self._loaded = False
        execution = self._env.trace.begin(call, self._peer, self._number)
        execution.raised = True
        self._env.trace.close(execution, Fate.FINISHED)
        self._tell(events.CannotLoad(self._number, 1, False, pack_tokens([execution])))

    def _begin(self, part: Range, call: int, last: bool) -> None:
        env, job = self._env, part.job
        self.size, self._attempt, self._parent = job.size, None, None
        self.running = execution = env.trace.begin(call, self._peer, self._number)
        env.durability.on_execution(job.id, call)
        env.call_checks.on_execution(call)
        env.tree_checks.on_running(call)
        if job.needs or env.capacities:
            busy = [(each.order, size) for each in self._siblings for size in each.sizes()]
            env.call_checks.check_capacity(execution, busy)
        if job.hosts:
            execution.local = host_key(self._peer.member.host) in job.hosts
        fault = env.program.workload.call_faults.get(call)
        if fault is CallFault.CRASHES_ONCE and len(env.trace.by_call[call]) > 1:
            fault = None
        fault = env.sick.get(self._peer.member.host, fault)
        seconds, end = env.program.seconds[call], partial(self._end, execution, fault, last)
        if fault is CallFault.HANGS:
            return
        if fault in (CallFault.RAISES, CallFault.CRASHES) and env.failing_s < seconds:
            self._pipe.time.after(env.failing_s, end)
        elif call in env.program.rounds:
            self._parent = Parent(env, execution, part, self._tell, end)
            self._pipe.time.after(seconds, self._go_on, self._parent)
        elif env.program.workload.save_s is None:
            self._pipe.time.after(seconds, end)
        else:
            self._attempt = Attempt(env, execution, part, self._pipe, self._forecast, end)
            self._attempt.begin(self._blobs)

    def _go_on(self, parent: Parent) -> None:
        if not self.alive:
            return
        self._flush(Outcome.RETURNED)
        if waiting := parent.go_on():
            self.halt()
            self._has_halted_itself, self.running, self._parent = True, None, None
            self._waiting.append(parent)
            self._tell(waiting)
            self._next()
        else:
            self._env.tree_checks.on_needless([parent.execution.call])
            parent.on_end()

    def _resume(self, chunk: RunChunk, results: tuple[Accepted, ...]) -> None:
        if not self.alive:
            return
        parent = self._parent = self._waiting.pop()
        assert not self.running and [each.span() for each in chunk.ranges] == [parent.call.span()]
        self.running, self.size, self._attempt = parent.execution, parent.call.job.size, None
        self._reached = chunk.serial + 1
        self._todo.append(None)
        parent.take(results)
        self._pipe.time.after(PIPE_S, self._go_on, parent)

    def _end(self, execution: Execution, fault: CallFault | None, last: bool) -> None:
        if not self.alive:
            return
        if not self._parent:
            self._env.tree_checks.on_running(execution.call)
        if fault is CallFault.KILLS_ELEMENT and self._env.calls_may_kill:
            self._kill_element()
        elif fault in (CallFault.CRASHES, CallFault.CRASHES_ONCE):
            self.die("was killed by SIGSEGV", Fate.CRASHED)
        else:
            if fault is CallFault.RAISES:
                self._flush(Outcome.RETURNED)
            self._env.trace.close(execution, Fate.FINISHED)
            execution.raised = fault is CallFault.RAISES
            self._finished.append(execution)
            self.running = None
            if fault is CallFault.RAISES:
                self._flush(Outcome.RAISED)
            elif self._attempt and (
                execution.saves or len(self._env.trace.by_call[execution.call]) > 1
            ):
                self._flush(Outcome.RETURNED, self._attempt.folder)
            elif last or not self._todo[0]:
                self._flush(Outcome.RETURNED)
            self._next()

    def _flush(self, outcome: Outcome, folder: str = "") -> None:
        done, self._finished = self._finished, []
        if done:
            seconds = sum(self._env.program.seconds[execution.call] for execution in done)
            if outcome is Outcome.RAISED:
                seconds = min(seconds, self._env.failing_s)
            self._tell(
                events.CallsDone(
                    self._number, len(done), outcome, pack_tokens(done), seconds, folder
                )
            )

    def _tell(self, event: events.WorkerEvent | events.DoneLingering) -> None:
        if self.alive:
            self._pipe.write(event)
