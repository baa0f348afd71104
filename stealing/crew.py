"""Keeps a peer's workers fed from its deque, and knows which call each is in."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator

from swimpool.stealing.blobs import Blobs
from swimpool.stealing.chunks import Chunker
from swimpool.stealing.config import Config
from swimpool.stealing.deque import RangeDeque
from swimpool.stealing.entries import Benched, Crashed, Entry, Outcome, Result, Span, Started
from swimpool.stealing.io import (
    CallsDone,
    CannotLoad,
    ChunkEnded,
    Halt,
    Halted,
    KillWorker,
    Outbox,
    RunChunk,
    StartWorker,
    WorkerDied,
    WorkerEvent,
    WorkerReady,
)
from swimpool.stealing.messages import Range, is_benched
from swimpool.stealing.names import BlobId
from swimpool.stealing.reporter import Reporter
from swimpool.stealing.slot import Slot

OVERDUE_S = 0.04  # then what waits behind the running call is taken back
LONG_CALL_S = 1.0  # then its start is recorded, and killing its worker is worth a restart
RECORD_START_S = 0.5  # the longest that a retried call waits for its start to be safe
SPILL_START_S = 0.05
HOLD_FAILURE_S = 0.1  # an eviction's signal may reach a call a moment before it reaches the peer
APART_FROM_DOUBT = 5  # calls this doubtful do not share a peer, so the innocent ones get through
MAX_FAILED_STARTS = 3
MAX_BENCHED = 256


class Crew:
    def __init__(self, out: Outbox, config: Config, blobs: Blobs, reporter: Reporter) -> None:
        self._out = out
        self._config = config
        self._blobs = blobs
        self._reporter = reporter
        self._chunker = Chunker(config.workers)
        self._slots: dict[int, Slot] = {}
        self._started = 0
        self._failed_starts = 0
        self._crashes = 0
        self._failures: deque[tuple[float, Range, Entry]] = deque()
        self.queue = RangeDeque()
        self.benched: dict[bytes, Benched] = {}
        self.halting = 0  # how many `Halted` events are on their way
        self.broken: str | None = None  # why no worker can be started
        self.hungry = False
        self.idle_since = math.inf  # it has held no call since
        self.deadline = math.inf

    def held(self) -> Iterator[Range]:
        yield from self.queue
        yield from self.in_hand()

    def in_hand(self) -> Iterator[Range]:
        """What this peer holds outside its deque."""
        for slot in self._slots.values():
            yield from slot.ranges
            yield from slot.staged
        for _, failed, _ in self._failures:
            yield failed

    def announced(self) -> list[Started]:
        running = (slot for slot in self._slots.values() if slot.announced and slot.ranges)
        return [self._started_entry(slot.last_call()) for slot in running]

    def take_back(self, spans: Collection[Span]) -> None:
        """Moves those that have not started into the deque. It is done when `halting` is 0."""
        jobs = {span.job for span in spans}
        for slot in self._slots.values():
            if _overlap(slot.staged, jobs, spans):
                self._unstage(slot)
            elif _overlap(slot.ranges, jobs, spans):
                self._halt(slot)

    def interrupt(self, spans: Collection[Span], now: float) -> None:
        """Ends running calls, after `take_back`, if they turn out long."""
        jobs = {span.job for span in spans}
        for slot in self._slots.values():
            if slot.halted and slot.ranges and _overlap([slot.last_call()], jobs, spans):
                slot.unwanted = slot.last_call()
                slot.deadline = max(now, slot.since + LONG_CALL_S)

    def give_up(self, hopeless: set[BlobId], now: float) -> None:
        """Hands back the calls that need these blobs."""
        for slot in self._slots.values():
            self._unstage(slot)
        for queued in [r for r in self.queue if not hopeless.isdisjoint(r.job.blobs)]:
            self._hand_back(self.queue.take(queued, len(queued)), now)

    def handle(self, event: WorkerEvent, now: float) -> None:
        slot = self._slots[event.worker]
        match event:
            case CallsDone():
                self._on_done(slot, event, now)
            case ChunkEnded():
                slot.chunks -= 1
                self._begin_chunk(slot, now)
                if not slot.chunks:
                    self._requeue(slot.pop_from(0))
                    slot.halted = False
            case Halted():
                self.halting -= 1
                self._requeue(slot.pop_from(event.reached))
                if slot.ranges and now >= slot.since + OVERDUE_S:
                    self._chunker.measure(slot.ranges[-1].job, slot.calls, now - slot.since)
            case WorkerReady():
                slot.ready, self._failed_starts = True, 0
            case CannotLoad():
                self._on_cannot_load(slot.pop_front(event.count), event, now)
            case WorkerDied():
                self._on_death(self._slots.pop(event.worker), event, now)

    def poll(self, now: float) -> None:
        while self._failures and now >= self._failures[0][0]:
            self._report_failure(*self._failures.popleft()[1:], now)
        slots = self._slots.values()
        for slot in slots:
            if slot.staged:
                self._release(slot, now)
            elif now >= slot.deadline:
                self._on_timer(slot, now)
        room = not self._reporter.full
        if self.queue.calls and room:
            self._feed(now)
        if len(slots) < self._config.workers and not self.broken:
            self._start_workers()
        self.hungry = False
        self.deadline = self._failures[0][0] if self._failures else math.inf
        busy = bool(self.queue.calls or self._failures)
        for slot in slots:
            busy = busy or not slot.idle
            self.hungry = self.hungry or slot.idle or slot.wants_next
            self.deadline = min(self.deadline, slot.deadline)
        self.hungry = self.hungry and room and not self.queue.calls
        self.idle_since = math.inf if busy else min(self.idle_since, now)

    def _start_workers(self) -> None:
        """A share of a cluster is there to be used. A laptop's cores are taken as needed."""
        wanted = self._config.workers
        if not self._config.shared:
            wanted = min(
                wanted, max(1, sum(s.ready for s in self._slots.values()) + self.queue.calls)
            )
        while len(self._slots) < wanted:
            self._started += 1
            self._slots[self._started] = Slot(self._started)
            self._out.emit(StartWorker(self._started))

    def _feed(self, now: float) -> None:
        for slot in self._slots.values():
            if slot.idle and (first := self._next_range(now)):
                slot.staged = self._chunker.cut(self.queue, first, self._is_runnable)
                self._release(slot, now)
        for slot in self._slots.values():
            if slot.wants_next and self.queue.calls:
                first = self.queue.front()
                if self._chunker.is_quick(first) and self._may_wait(first):
                    self._run(slot, self._chunker.cut(self.queue, first, self._may_wait), now)

    def _next_range(self, now: float) -> Range | None:
        while self.queue.calls:
            first: Range | None = self.queue.front()
            if first and first.doubt >= APART_FROM_DOUBT and self._has_doubtful_call():
                first = next((r for r in self.queue if r.doubt < APART_FROM_DOUBT), None)
            if not first or not is_benched(first.job, self.benched):
                return first
            self._hand_back(self.queue.take(first, len(first)), now)
        return None

    def _has_doubtful_call(self) -> bool:
        return any(held.doubt >= APART_FROM_DOUBT for held in self.in_hand())

    def _is_runnable(self, queued: Range) -> bool:
        job = queued.job
        return not is_benched(job, self.benched) and not self._blobs.missing(job.blobs)

    def _may_wait(self, queued: Range) -> bool:
        """Whether it can queue in a busy worker, where its start would go unrecorded."""
        return not queued.watch and self._is_runnable(queued)

    def _release(self, slot: Slot, now: float) -> None:
        """Runs a staged chunk once its blobs are here and, if it is a retry, its start is safe."""
        if missing := self._blobs.missing(name for r in slot.staged for name in r.job.blobs):
            self._blobs.fetch(missing, now)
            slot.deadline = math.inf
            return
        if self._config.shared and not slot.start_mark:
            for staged in slot.staged:
                if staged.watch or staged.doubt:
                    self._reporter.add(self._started_entry(staged), now)
                    slot.start_mark = self._reporter.mark()
            if slot.start_mark and self._reporter.seed:
                self._reporter.hurry()
                slot.deadline = now + RECORD_START_S
            elif slot.start_mark:
                self._reporter.spill()
                slot.deadline = now + SPILL_START_S
        if slot.start_mark and now < slot.deadline and not self._reporter.is_safe(slot.start_mark):
            return
        chunk, slot.staged, slot.start_mark = slot.staged, [], None
        self._run(slot, chunk, now)

    def _run(self, slot: Slot, chunk: list[Range], now: float) -> None:
        blobs = {name: self._blobs.data[name] for part in chunk for name in part.job.blobs}
        self._out.emit(RunChunk(slot.number, slot.next_serial, tuple(chunk), blobs))
        slot.ranges += chunk
        slot.chunks += 1
        if slot.chunks == 1:
            slot.serial = slot.next_serial
            slot.quick = self._chunker.is_quick(chunk[0])
            self._begin_chunk(slot, now)
        slot.next_serial += sum(map(len, chunk))

    def _begin_chunk(self, slot: Slot, now: float) -> None:
        slot.since, slot.announced = now, False
        if not slot.killed:
            slot.unwanted = None
        if not slot.chunks:
            slot.deadline = math.inf
        else:
            slot.deadline = now + (OVERDUE_S if slot.quick else self._announce_after_s())

    def _announce_after_s(self) -> float:
        # In a private run this costs next to nothing, and `Future.running()` depends on it.
        return LONG_CALL_S if self._config.shared else OVERDUE_S

    def _on_timer(self, slot: Slot, now: float) -> None:
        slot.deadline = math.inf
        if not slot.ranges or slot.killed:
            return
        if slot.unwanted:
            slot.ready, slot.killed = False, True
            self._out.emit(KillWorker(slot.number))
        elif slot.quick:
            slot.quick = False
            slot.deadline = max(now + OVERDUE_S / 4, slot.since + self._announce_after_s())
            if slot.calls > 1:
                self._halt(slot)
        else:
            slot.announced = True
            self._reporter.add(self._started_entry(slot.last_call()), now)

    def _halt(self, slot: Slot) -> None:
        if not slot.halted:
            slot.halted = True
            self.halting += 1
            self._out.emit(Halt(slot.number))

    def _unstage(self, slot: Slot) -> None:
        if slot.staged:
            self._requeue(slot.staged)
            slot.staged, slot.start_mark, slot.deadline = [], None, math.inf

    def _requeue(self, ranges: list[Range]) -> None:
        for taken in reversed(ranges):
            self.queue.push(taken, front=True)

    def _hand_back(self, held: Range, now: float) -> None:
        self._reporter.disown([held.held_by(self._out.me.id)], now)

    def _started_entry(self, held: Range) -> Started:
        return Started(held.span(), self._out.me.id, self._out.me.host)

    def _on_done(self, slot: Slot, event: CallsDone, now: float) -> None:
        done = slot.pop_front(event.count)
        self._chunker.measure(done.job, event.count, event.seconds)
        result = Result(
            done.job.id,
            done.start,
            done.stop,
            event.outcome,
            event.body,
            self._out.me.id,
            event.seconds,
            ended_s=now,
        )
        if event.outcome is Outcome.RETURNED:
            self._reporter.add(result, now)
        else:
            self._fail(done, result, now)
        if not self.queue.calls and not slot.ranges:
            self._reporter.hurry()  # the script may be waiting for just this

    def _on_cannot_load(self, skipped: Range, event: CannotLoad, now: float) -> None:
        what = skipped.job.function if event.function_at_fault else skipped.job.id
        if what not in self.benched:
            entry = Benched(what, self._out.me.id, self._out.me.host, event.error)
            self._reporter.add(entry, now)
            # In a private run the calls fail at once, and the user may mend the cause and retry.
            if self._config.shared:
                self.benched[what] = entry
                if len(self.benched) > MAX_BENCHED:
                    del self.benched[next(iter(self.benched))]
        self._hand_back(skipped, now)

    def _on_death(self, slot: Slot, event: WorkerDied, now: float) -> None:
        self._unstage(slot)
        if not slot.ready and not slot.killed:
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILED_STARTS * self._config.workers:
                self.broken = event.how
        self._requeue(slot.pop_from(max(event.reached, slot.serial + 1)))
        if slot.ranges and not slot.killed:
            culprit, me = slot.pop_from(slot.serial + slot.calls - 1)[0], self._out.me
            self._crashes += 1
            self._fail(
                culprit, Crashed(culprit.span(), me.id, me.host, self._crashes, event.how), now
            )
        self._requeue(slot.pop_from(0))
        if slot.unwanted:
            self.queue.remove(slot.unwanted.job.id, slot.unwanted.start, slot.unwanted.stop)

    def _fail(self, failed: Range, entry: Entry, now: float) -> None:
        if self._config.shared:
            self._failures.append((now + HOLD_FAILURE_S, failed, entry))
        else:
            self._report_failure(failed, entry, now)

    def _report_failure(self, failed: Range, entry: Entry, now: float) -> None:
        self._reporter.add(entry, now)
        if isinstance(entry, Crashed):
            self._hand_back(failed, now)


def _overlap(ranges: Iterable[Range], jobs: set[bytes], spans: Collection[Span]) -> bool:
    return any(
        span.job == held.job.id and span.start < held.stop and held.start < span.stop
        for held in ranges
        if held.job.id in jobs
        for span in spans
    )
