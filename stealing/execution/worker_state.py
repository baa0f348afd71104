"""What a peer knows of one of its workers. Only this file changes that.

Three things change independently: the process, its work, and the pace of that work.

    process   STARTING -> READY             the worker says so
              any -> KILLED                 `kill`; it is forgotten when its death is reported

    work      IDLE -> STAGED                `stage`: calls wait for blobs, or for the worker
              STAGED -> IDLE                `unstage`: they are taken back
              IDLE, RUNNING -> RUNNING      `run`: it gets a chunk, or its next one
              RUNNING -> HALTED             `halt`, or it is stopped: it starts no further call
              RUNNING, HALTED -> IDLE       its last chunk has ended

    pace      SLOW -> QUICK                 it starts a chunk that is known to be short
              QUICK -> SLOW                 that chunk should have been over by now
              SLOW -> ANNOUNCED             the seed is told which call it is in
              ANNOUNCED -> SLOW             its next chunk begins

A worker may also be stopped by a signal at any time, and continued.

A call that waits for its children leaves `given` for `waiting`, and its chunk ends. The worker then
runs only those children, which may wait in turn. The call goes on as a chunk of its own.

Invariant: `given` holds exactly the calls that the worker has been sent and has neither finished
nor given up. Once it is halted or slow, it is in the last of them.
"""

import enum
import math
from collections import deque

from swimpool.stealing.execution.parent import Parent
from swimpool.stealing.ids import BlobId
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.protocol.effects import Halt, KillWorker, RunChunk, StartWorker
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import PLAIN, Size
from swimpool.stealing.settings import EXECUTION

Process = enum.Enum("Process", "STARTING READY KILLED")
Work = enum.Enum("Work", "IDLE STAGED RUNNING HALTED")
Pace = enum.Enum("Pace", "QUICK SLOW ANNOUNCED")
STARTING, READY, KILLED = Process
IDLE, STAGED, RUNNING, HALTED = Work
QUICK, SLOW, ANNOUNCED = Pace


class GivenCalls(deque[Range]):
    """A worker's unfinished calls in order. Each has a serial number, one more than the last."""

    serial = 0  # of the first

    @property
    def calls(self) -> int:
        return sum(map(len, self))

    def pop_front(self, calls: int) -> Range:
        first = self[0]
        self.serial += calls
        if calls == len(first):
            return self.popleft()
        self[0] = first.part(first.start + calls, first.stop)
        return first.part(first.start, first.start + calls)

    def pop_from(self, serial: int) -> list[Range]:
        """Removes the calls whose serial number is `serial` or higher."""
        surplus = self.calls - max(0, serial - self.serial)
        removed = []
        while surplus > 0:
            last = self.pop()
            if surplus < len(last):
                self.append(last.part(last.start, last.stop - surplus))
                last = last.part(last.stop - surplus, last.stop)
            surplus -= len(last)
            removed.append(last)
        return removed[::-1]

    def last_call(self) -> Range:
        last = self[-1]
        return last.part(last.stop - 1, last.stop)


class WorkerState:
    def __init__(self, out: Outbox, start: StartWorker, announce_after_s: float) -> None:
        self._out = out
        self._announce_after_s = announce_after_s
        self.number, self.threads, self.gpus = start.worker, start.threads, start.gpus
        self.process, self.work, self.pace = STARTING, IDLE, SLOW
        self.size = PLAIN  # of the calls that it has, or last had
        self.depth = 0  # likewise, but of the outermost while calls wait in it
        self.waiting: list[Parent] = []  # the innermost last
        self.parent: Parent | None = None  # the call that it is in, once that has children
        self.staged: list[Range] = []
        self.start_mark: tuple[int, int] | None = None  # of the report that has their start
        self.given = GivenCalls()
        self.chunks = 0
        self.had_backlog = False  # when its last chunk ended, more calls were queued
        self.since = 0.0  # when the current chunk began
        self.stopped_at: float | None = None
        self.is_outdated = False  # it gets no further chunk
        self.unwanted: Range | None = None  # the call that it is in, if nobody needs that
        self.timed_out: Range | None = None
        self.deadline = math.inf
        self._next_serial = 0
        self._timed_from = math.inf  # the timeout of its call counts from here
        out.emit(start)

    @property
    def idle(self) -> bool:
        return self.work is IDLE and self.process is READY and not self.waiting

    @property
    def only_waits(self) -> bool:
        return self.work is IDLE and self.process is READY and bool(self.waiting)

    @property
    def busy(self) -> bool:
        return self.work is not IDLE

    def is_made_for(self, size: Size) -> bool:
        gpus = None if self.gpus is None else len(self.gpus)
        return (self.threads, gpus) == (size.cpus, size.gpus)

    @property
    def calls_sent(self) -> int:
        return self._next_serial

    @property
    def wants_next(self) -> bool:
        """Whether its next chunk should be waiting behind the one that it runs."""
        running = self.work is RUNNING and self.process is READY
        running = running and not (self.waiting or self.parent)
        return running and self.chunks == 1 and self.pace is QUICK and not self.is_outdated

    @property
    def timeout_at(self) -> float:
        """Only once its chunk has turned out slow is it known which call the worker is in."""
        needs = self.given[-1].job.needs if self.given else None
        if not needs or self.pace is QUICK or self.process is KILLED or self.stopped_at is not None:
            return math.inf
        return self._timed_from + needs.timeout_s

    # The process.

    def on_ready(self) -> None:
        if self.process is STARTING:
            self.process = READY

    def kill(self, *, timed_out: Range | None = None) -> None:
        self.process, self.timed_out = KILLED, timed_out or self.timed_out
        self._out.emit(KillWorker(self.number))

    def outdate(self) -> None:
        """What it has loaded so far, if anything, must not meet later calls."""
        self.is_outdated = self.busy or self._next_serial > 0

    def on_stopped(self, now: float) -> None:
        self.stopped_at = now
        if self.work is RUNNING:
            self.work = HALTED
        self.deadline = now + EXECUTION.replace_stopped_s

    def on_continued(self, now: float) -> None:
        assert self.stopped_at is not None
        self._timed_from += now - self.stopped_at
        for parent in self.waiting:
            parent.timed_from += now - self.stopped_at
        self.stopped_at, self.deadline = None, now

    def look_again_at(self, deadline: float) -> None:
        self.deadline = deadline

    # Its work.

    def stage(self, chunk: list[Range], size: Size) -> None:
        assert self.work is IDLE
        self.work, self.staged, self.size = STAGED, chunk, size
        if not self.waiting:
            self.depth = chunk[0].job.depth

    def await_start(self, mark: tuple[int, int], deadline: float) -> None:
        assert self.work is STAGED
        self.start_mark, self.deadline = mark, deadline

    def unstage(self) -> list[Range]:
        staged = self.staged
        if self.work is STAGED:
            self.work, self.staged, self.start_mark, self.deadline = IDLE, [], None, math.inf
        return staged

    def run(
        self,
        chunk: list[Range],
        blobs: dict[BlobId, bytes],
        quick_s: float | None,
        now: float,
        results: tuple[Accepted, ...] | None = None,
    ) -> None:
        """`quick_s` is how long a quick chunk should take, and None for a slow one."""
        assert self.work in (IDLE, RUNNING)
        self._out.emit(RunChunk(self.number, self._next_serial, tuple(chunk), blobs, results))
        self.given += chunk
        self.chunks += 1
        if self.work is IDLE:
            self.given.serial = self._next_serial
            self.work, self.pace = RUNNING, SLOW if quick_s is None else QUICK
            self._begin_chunk(quick_s or 0.0, now)
        self._next_serial += sum(map(len, chunk))
        self.is_outdated |= any(each.job.calls_left(self._next_serial) <= 0 for each in chunk)

    def halt(self) -> bool:
        """Returns whether a `Halted` event will follow."""
        if self.work is not RUNNING:
            return False
        self.work = HALTED
        self._out.emit(Halt(self.number))
        return True

    def on_chunk_ended(self, expected_s: float, more_queued: bool, now: float) -> list[Range]:
        """`expected_s` is for the calls that it still has. Returns those that it will not make."""
        self.chunks -= 1
        self.had_backlog = more_queued
        self._begin_chunk(expected_s, now)
        if self.chunks:
            return []
        self.work, self._timed_from, self.deadline = IDLE, math.inf, math.inf
        return self.given.pop_from(0)

    def on_loaded(self, now: float) -> None:
        self._timed_from = now

    def on_unwanted(self, now: float) -> None:
        """Nobody needs its call any longer. It is killed unless the call ends soon."""
        self.unwanted = self.given.last_call()
        self.deadline = max(now, self.since + EXECUTION.least_kill_s)

    # Its calls that have children.

    def all_parents(self) -> list[Parent]:
        return [*self.waiting, self.parent] if self.parent else self.waiting

    def parent_in(self, call: Span) -> Parent:
        """The call is one that waits here, or else the one that it runs."""
        for parent in self.waiting:
            if parent.call.job.id == call.job and parent.call.start == call.start:
                return parent
        self.parent = self.parent or Parent(self.given[0].part(call.start, call.stop))
        return self.parent

    def wait(self, now: float) -> list[Range]:
        """Its first call waits. Returns the others, which it will not make."""
        others, call = self.given.pop_from(self.given.serial + 1), self.given.pop_front(1)
        parent, self.parent = self.parent or Parent(call), None
        parent.timed_from = max(self._timed_from, now) if self.pace is QUICK else self._timed_from
        parent.is_impatient, parent.start_mark = False, None
        self.waiting.append(parent)
        self.work = HALTED
        return others

    def resume(self, now: float) -> None:
        parent = self.parent = self.waiting.pop()
        results, parent.arrived = tuple(parent.arrived), []
        self.size = parent.call.job.size
        self.run([parent.call], {}, None, now, results)
        self._timed_from = parent.timed_from

    def end_parent(self, calls: Range) -> Parent | None:
        """These calls are over. Returns the one among them that had children."""
        parent, call = self.parent, self.parent and self.parent.call
        if call and call.job.id == calls.job.id and calls.start <= call.start < calls.stop:
            self.parent = None
            return parent
        return None

    # Its pace.

    def on_slow(self, now: float) -> None:
        assert self.pace is QUICK
        self.pace, self._timed_from = SLOW, max(self._timed_from, now)
        # It may have to be halted first, to learn which call it is in.
        self.deadline = max(now + EXECUTION.late_s / 4, self.since + self._announce_after_s)

    def on_announced(self) -> None:
        self.pace = ANNOUNCED

    def _begin_chunk(self, expected_s: float, now: float) -> None:
        self.since, self._timed_from = now, now + EXECUTION.loading_s
        if self.process is not KILLED:
            self.unwanted = None
        if self.pace is QUICK:
            self.deadline = now + expected_s + EXECUTION.late_s
        else:
            self.pace, self.deadline = SLOW, now + self._announce_after_s
