"""Keeps a peer's workers fed from its deque, and knows which call each is in."""

import math
from collections.abc import Collection, Iterable, Iterator

from swimpool.stealing.backlog import Backlog
from swimpool.stealing.blobs import Blobs
from swimpool.stealing.chunks import Chunker
from swimpool.stealing.config import Config
from swimpool.stealing.deque import RangeDeque
from swimpool.stealing.entries import Job, Outcome, Result, Span, Started
from swimpool.stealing.io import (
    CallsDone,
    CannotLoad,
    ChunkEnded,
    Halt,
    Halted,
    Loaded,
    Outbox,
    RunChunk,
    WorkerDied,
    WorkerEvent,
    WorkerReady,
)
from swimpool.stealing.messages import Range, is_benched
from swimpool.stealing.mishaps import Mishaps
from swimpool.stealing.names import BlobId
from swimpool.stealing.needs import Room, host_key
from swimpool.stealing.reporter import Reporter
from swimpool.stealing.roster import Roster
from swimpool.stealing.slot import Slot

OVERDUE_S = 0.04  # when calls are so late, what waits behind the running one is taken back
FEED_AHEAD_CALLS = 8  # for each worker; with fewer in the deque, no brief call waits in a worker
LONG_CALL_S = 1.0  # then its start is recorded, and killing its worker is worth a restart
RECORD_START_S = 0.5  # the longest that a retried call waits for its start to be safe
SPILL_START_S = 0.05
APART_FROM_DOUBT = 5  # calls this doubtful do not share a peer, so the innocent ones get through
LOADING_S = 600.0  # for imports and the initializer, before a timeout counts all the same
TIMED_TICK_S = 0.2  # a peer notices that it was suspended only by missing a deadline


class Crew:
    def __init__(
        self, out: Outbox, config: Config, blobs: Blobs, reporter: Reporter, now: float
    ) -> None:
        self._out = out
        self._config = config
        self._blobs = blobs
        self._reporter = reporter
        self._chunker = Chunker(config.workers)
        self.portion = self._chunker.portion
        self._mishaps = Mishaps(out, config, reporter)
        self.roster = Roster(out, config, now)
        self._slots = self.roster.slots
        self.room = config.room
        self.queue = Backlog(host_key(out.me.host))
        self.benched = self._mishaps.benched
        self.halting = 0  # how many `Halted` events are on their way
        self.hunger: Room | None = None  # what it could start, and has no calls for
        self.looks_ahead = False  # that is for a worker which is still busy
        self.idle_since = math.inf  # it has held no call since
        self.spent_at = math.inf  # from then on, calls like its last would not end in time
        self.deadline = math.inf

    def held(self) -> Iterator[Range]:
        yield from self.queue
        yield from self.in_hand()

    def in_hand(self) -> Iterator[Range]:
        """What this peer holds outside its deque."""
        for slot in self._slots.values():
            yield from slot.ranges
            yield from slot.staged
        yield from self._mishaps.held()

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

    def take_back_next(self) -> None:
        """The same, for the brief calls that wait in busy workers."""
        for slot in self._slots.values():
            if slot.chunks > 1 and slot.ranges and not self._chunker.is_quick(slot.ranges[-1]):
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
            self.queue.remove(queued.job.id, queued.start, queued.stop)
            self._mishaps.hand_back(queued, now)

    def handle(self, event: WorkerEvent, now: float) -> None:
        slot = self._slots[event.worker]
        match event:
            case CallsDone():
                self._on_done(slot, event, now)
            case ChunkEnded():
                slot.chunks -= 1
                slot.in_stride = bool(self.queue.calls)
                self._begin_chunk(slot, now)
                if not slot.chunks:
                    self._requeue(slot.pop_from(0))
                    slot.halted = False
            case Halted():
                self.halting -= 1
                self._requeue(slot.pop_from(event.reached))
                if slot.ranges and now >= slot.since + OVERDUE_S:
                    self._chunker.measure(slot.ranges[-1].job, slot.calls, now - slot.since)
            case Loaded():
                slot.timed_from = now
            case WorkerReady():
                self.roster.on_ready(slot)
            case CannotLoad():
                self._mishaps.on_cannot_load(slot.pop_front(event.count), event, now)
            case WorkerDied():
                self.roster.on_death(event)
                self._on_death(slot, event, now)

    def poll(self, now: float) -> None:
        self._mishaps.poll(now)
        slots = self._slots.values()
        for slot in slots:
            if slot.staged:
                self._release(slot, now)
            elif now >= slot.deadline:
                self._on_timer(slot, now)
            elif now >= slot.timed_from and now >= slot.timeout_at and not self.halting:
                slot.timed_out = slot.last_call()
                self.roster.kill(slot)
        self.hunger = None if self._reporter.full else self._feed(now)
        if self.roster.short_handed:
            self.roster.top_up(self.queue.calls)
        deadline = self._mishaps.deadline
        busy = deadline < math.inf or bool(self.queue.calls)
        for slot in slots:
            busy = busy or not slot.idle
            deadline = min(deadline, slot.deadline)
            if slot.timed_from < math.inf and (timeout_at := slot.timeout_at) < math.inf:
                deadline = min(deadline, timeout_at, now + TIMED_TICK_S)
        self.deadline = deadline
        self.idle_since = math.inf if busy else min(self.idle_since, now)

    def _feed(self, now: float) -> Room | None:
        """Starts what fits. Returns the room for which more should be stolen."""
        if not self._config.shared and not self.queue.calls:
            return None
        slots = self._slots.values()
        idle = [slot for slot in slots if slot.idle]
        room = self.roster.free(now) if idle else None
        deques = self.queue.in_turn()
        for queue in deques:
            if queue.size.duration_s:
                self._mind_the_time(queue, now)
            room = room and self._fill(queue, room, idle, now)
        first, hunger = deques[0] if deques else None, room if idle and room and room.cpus else None
        self.looks_ahead = not hunger
        for slot in slots:
            if slot.wants_next and first and first.calls and first.size == slot.size:
                self._feed_ahead(slot, first, now)
            runs_out = slot.wants_next and not hunger and not self.queue.calls
            if runs_out and all(map(self._chunker.is_quick, slot.ranges)):
                hunger = self.roster.free(now).less(slot.size, -1)
        return hunger

    def _feed_ahead(self, slot: Slot, queue: RangeDeque, now: float) -> None:
        """Brief calls stay in the deque while thieves may want them: the last few, and new ones."""
        front = queue.front()
        plenty = slot.in_stride and queue.calls >= FEED_AHEAD_CALLS * self._config.workers
        worth_it = self._chunker.is_quick(front) or (plenty and self._ends_soon(front))
        if worth_it and self._may_wait(front):
            self._run(slot, self._chunker.cut(queue, front, self._may_wait), now)

    def _ends_soon(self, queued: Range) -> bool:
        # In a private run, `Future.running()` must turn true sooner than a brief call is overdue.
        chunker = self._chunker
        return chunker.is_quick(queued) or (self._config.shared and chunker.is_brief(queued))

    def _fill(self, queue: RangeDeque, room: Room, idle: list[Slot], now: float) -> Room | None:
        """Returns the room that later deques may use."""
        size = queue.size
        while queue.calls and idle and room.holds(size):
            first = self._next_range(queue, now)
            if first is None:
                return None if queue.calls else room
            slot = self.roster.engage(size, idle)
            slot.staged = self._chunker.cut(queue, first, self._is_runnable)
            self._release(slot, now)
            room = room.less(size)
            self.spent_at = self.roster.ends_at - size.duration_s if size.duration_s else math.inf
        # Small calls must not take each CPU that comes free while a large one waits for several.
        return room.less(size) if queue.calls and not self.roster.is_running(size) else room

    def _mind_the_time(self, queue: RangeDeque, now: float) -> None:
        while queue.calls and now + queue.size.duration_s > self.roster.ends_at:
            self.spent_at = min(self.spent_at, now)
            self._mishaps.hand_back(queue.take(queue.front(), len(queue.front())), now)

    def _next_range(self, queue: RangeDeque, now: float) -> Range | None:
        while queue.calls:
            first: Range | None = queue.front()
            if first and first.doubt >= APART_FROM_DOUBT and self._has_doubtful_call():
                first = next((r for r in queue if r.doubt < APART_FROM_DOUBT), None)
            if not first or not is_benched(first.job, self.benched):
                return first
            self._mishaps.hand_back(queue.take(first, len(first)), now)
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
        if not slot.ready:
            return
        if self._config.shared and not slot.start_mark:
            for staged in slot.staged:
                if staged.watch or staged.doubt:
                    self._reporter.add(self._started_entry(staged), now)
                    slot.start_mark = self._reporter.mark()
            if slot.start_mark and self._reporter.seed:
                self._reporter.await_safety(now)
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
            slot.quick = self._ends_soon(chunk[0])
            self._begin_chunk(slot, now)
        slot.next_serial += sum(map(len, chunk))

    def _begin_chunk(self, slot: Slot, now: float) -> None:
        slot.since, slot.announced = now, False
        slot.timed_from = now + LOADING_S if slot.chunks else math.inf
        if not slot.killed:
            slot.unwanted = None
        if not slot.chunks:
            slot.deadline = math.inf
        elif slot.quick:
            slot.deadline = now + self._chunker.expected_s(slot.ranges) + OVERDUE_S
        else:
            slot.deadline = now + self._announce_after_s()

    def _announce_after_s(self) -> float:
        # In a private run this costs next to nothing, and `Future.running()` depends on it.
        return LONG_CALL_S if self._config.shared else OVERDUE_S

    def _on_timer(self, slot: Slot, now: float) -> None:
        slot.deadline = math.inf
        if not slot.ranges or slot.killed:
            return
        if slot.unwanted:
            self.roster.kill(slot)
        elif slot.quick:
            slot.quick, slot.timed_from = False, max(slot.timed_from, now)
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

    def _started_entry(self, held: Range) -> Started:
        return Started(held.span(), self._out.me.id, self._out.me.host)

    def _on_done(self, slot: Slot, event: CallsDone, now: float) -> None:
        done = slot.pop_front(event.count)
        self._chunker.measure(done.job, event.count, event.seconds, len(event.body))
        if portion := self._chunker.portion(done.job):
            self._hand_back_bulk(done.job, portion * self._config.workers, now)
        result = self._result(done, event.outcome, event.body, event.seconds, now)
        if event.outcome is Outcome.RETURNED:
            self._reporter.add(result, now)
        else:
            self._mishaps.on_failure(done, result, now)
        if not slot.ranges and not self.queue.calls:
            self._reporter.hurry()  # the script may be waiting for just this

    def _hand_back_bulk(self, job: Job, portion: int, now: float) -> None:
        """Hands the seed the rest of a job that was stolen before it was known to be bulky."""
        seed, queued = self._reporter.seed, self.queue.of_job(job.id)
        if seed and seed.id != self._out.me.id and sum(map(len, queued)) > 2 * portion:
            for surplus in self.queue.remove(job.id, 0, job.count):
                self._mishaps.hand_back(surplus, now)

    def _result(
        self, done: Range, outcome: Outcome, body: bytes, seconds: float, now: float
    ) -> Result:
        me = self._out.me.id
        return Result(done.job.id, done.start, done.stop, outcome, body, me, seconds, None, now)

    def _on_death(self, slot: Slot, event: WorkerDied, now: float) -> None:
        self._unstage(slot)
        self._requeue(slot.pop_from(max(event.reached, slot.serial + 1)))
        if slot.ranges and (not slot.killed or slot.last_call() == slot.timed_out):
            (culprit,) = slot.pop_from(slot.serial + slot.calls - 1)
            if slot.killed and (needs := culprit.job.needs):
                text = (
                    f"ran on {self._out.me.host} for more than its timeout of {needs.timeout_s:g} s"
                )
                result = self._result(
                    culprit, Outcome.TIMED_OUT, text.encode(), needs.timeout_s, now
                )
                self._mishaps.on_failure(culprit, result, now)
            else:
                self._mishaps.on_crash(culprit, event.how, now)
        self._requeue(slot.pop_from(0))
        if slot.unwanted:
            self.queue.remove(slot.unwanted.job.id, slot.unwanted.start, slot.unwanted.stop)


def _overlap(ranges: Iterable[Range], jobs: set[bytes], spans: Collection[Span]) -> bool:
    return any(
        span.job == held.job.id and span.start < held.stop and held.start < span.stop
        for held in ranges
        if held.job.id in jobs
        for span in spans
    )
