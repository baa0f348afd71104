"""Decides which calls a peer's workers get next, and for what room it should steal more."""

import math
from collections.abc import Callable, Iterator

from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.execution.failures import Failures
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.protocol.effects import RunChunk
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Capacity

OVERDUE_S = 0.04  # when calls are so late, what waits behind the running one is taken back
FEED_AHEAD_CALLS = 8  # for each worker; with fewer in the deque, no brief call waits in a worker
LONG_CALL_S = 1.0  # then its start is recorded, and killing its worker is worth a restart
RECORD_START_S = 0.5  # the longest that a retried call waits for its start to be safe
SPILL_START_S = 0.05
APART_FROM_DOUBT = 5  # calls this doubtful do not share a peer, so the innocent ones get through
LOADING_S = 600.0  # for imports and the initializer, before a timeout counts all the same


class Dispatcher:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        blobs: BlobCache,
        reporter: Reporter,
        mishaps: Failures,
        roster: WorkerPool,
        queue: RunQueue,
        in_hand: Callable[[], Iterator[Range]],
    ) -> None:
        self._out = out
        self._config = config
        self._blobs = blobs
        self._reporter = reporter
        self._mishaps = mishaps
        self._roster = roster
        self._queue = queue
        self._in_hand = in_hand
        self.chunker = Chunker(config.workers)
        self.looks_ahead = False  # the room that it last wanted is that of a busy worker
        self.spent_at = math.inf  # from then on, calls like its last would not end in time
        # In a private run this costs next to nothing, and `Future.running()` depends on it.
        self.announce_after_s = LONG_CALL_S if config.shared else OVERDUE_S

    def feed(self, now: float) -> Capacity | None:
        """Starts what fits. Returns the room for which more should be stolen."""
        if not self._config.shared and not self._queue.calls:
            return None
        slots = self._roster.slots.values()
        idle = [slot for slot in slots if slot.idle]
        room = self._roster.free(now) if idle else None
        deques = self._queue.in_turn()
        for queue in deques:
            if queue.size.duration_s:
                self._mind_the_time(queue, now)
            room = room and self._fill(queue, room, idle, now)
        first, hunger = deques[0] if deques else None, room if idle and room and room.cpus else None
        self.looks_ahead = not hunger
        for slot in slots:
            if slot.wants_next and first and first.calls and first.size == slot.size:
                self._feed_ahead(slot, first, now)
            runs_out = slot.wants_next and not hunger and not self._queue.calls
            if runs_out and all(map(self.chunker.is_quick, slot.ranges)):
                hunger = self._roster.free(now).less(slot.size, -1)
        return hunger

    def _feed_ahead(self, slot: WorkerState, queue: RangeDeque, now: float) -> None:
        """Brief calls stay in the deque while thieves may want them: the last few, and new ones."""
        front = queue.front()
        plenty = slot.in_stride and queue.calls >= FEED_AHEAD_CALLS * self._config.workers
        worth_it = self.chunker.is_quick(front) or (plenty and self._ends_soon(front))
        if worth_it and self._may_wait(front):
            self._run(slot, self.chunker.cut(queue, front, self._may_wait), now)

    def _ends_soon(self, queued: Range) -> bool:
        # In a private run, `Future.running()` must turn true sooner than a brief call is overdue.
        chunker = self.chunker
        return chunker.is_quick(queued) or (self._config.shared and chunker.is_brief(queued))

    def _fill(
        self, queue: RangeDeque, room: Capacity, idle: list[WorkerState], now: float
    ) -> Capacity | None:
        """Returns the room that later deques may use."""
        size = queue.size
        while queue.calls and idle and room.holds(size):
            first = self._next_range(queue, now)
            if first is None:
                return None if queue.calls else room
            slot = self._roster.engage(size, idle)
            slot.staged = self.chunker.cut(queue, first, self._is_runnable)
            self.release(slot, now)
            room = room.less(size)
            self.spent_at = self._roster.ends_at - size.duration_s if size.duration_s else math.inf
        # Small calls must not take each CPU that comes free while a large one waits for several.
        return room.less(size) if queue.calls and not self._roster.is_running(size) else room

    def _mind_the_time(self, queue: RangeDeque, now: float) -> None:
        while queue.calls and now + queue.size.duration_s > self._roster.ends_at:
            self.spent_at = min(self.spent_at, now)
            self._mishaps.hand_back(queue.take(queue.front(), len(queue.front())), now)

    def _next_range(self, queue: RangeDeque, now: float) -> Range | None:
        while queue.calls:
            first: Range | None = queue.front()
            if first and first.doubt >= APART_FROM_DOUBT and self._has_doubtful_call():
                first = next((r for r in queue if r.doubt < APART_FROM_DOUBT), None)
            if not first or not self._mishaps.bars(first):
                return first
            self._mishaps.hand_back(queue.take(first, len(first)), now)
        return None

    def _has_doubtful_call(self) -> bool:
        return any(held.doubt >= APART_FROM_DOUBT for held in self._in_hand())

    def _is_runnable(self, queued: Range) -> bool:
        return not self._mishaps.bars(queued) and not self._blobs.missing(queued.job.blobs)

    def _may_wait(self, queued: Range) -> bool:
        """Whether it can queue in a busy worker, where its start would go unrecorded."""
        return not queued.watch and self._is_runnable(queued)

    def release(self, slot: WorkerState, now: float) -> None:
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
                    self._reporter.add(staged.started_by(self._out.me), now)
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

    def _run(self, slot: WorkerState, chunk: list[Range], now: float) -> None:
        blobs = {name: self._blobs.data[name] for part in chunk for name in part.job.blobs}
        self._out.emit(RunChunk(slot.number, slot.next_serial, tuple(chunk), blobs))
        slot.ranges += chunk
        slot.chunks += 1
        if slot.chunks == 1:
            slot.serial = slot.next_serial
            slot.ends_soon = self._ends_soon(chunk[0])
            self.begin_chunk(slot, now)
        slot.next_serial += sum(map(len, chunk))

    def begin_chunk(self, slot: WorkerState, now: float) -> None:
        slot.since, slot.announced = now, False
        slot.timed_from = now + LOADING_S if slot.chunks else math.inf
        if not slot.killed:
            slot.unwanted = None
        if not slot.chunks:
            slot.deadline = math.inf
        elif slot.ends_soon:
            slot.deadline = now + self.chunker.expected_s(slot.ranges) + OVERDUE_S
        else:
            slot.deadline = now + self.announce_after_s
