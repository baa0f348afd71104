"""Knows which call each of a peer's workers is in, and takes calls back or ends them."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator

from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.dispatch import LONG_CALL_S, OVERDUE_S, Dispatcher
from swimpool.stealing.execution.failures import Failures
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import WorkerState
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.ledger.entries import Job, Outcome, Result, Span, Started
from swimpool.stealing.protocol.effects import Halt
from swimpool.stealing.protocol.events import (
    CallsDone,
    CannotLoad,
    ChunkEnded,
    Halted,
    Loaded,
    WorkerContinued,
    WorkerDied,
    WorkerEvent,
    WorkerReady,
    WorkerStopped,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Capacity, host_key

TIMED_TICK_S = 0.2  # a peer notices that it was suspended only by missing a deadline
REPLACE_STOPPED_S = 60.0  # if it strands calls; sooner would more often lose its progress
MAX_REMEMBERED_JOBS = 256


class Executor:
    def __init__(
        self, out: Outbox, config: Config, blobs: BlobCache, reporter: Reporter, now: float
    ) -> None:
        self._out = out
        self._config = config
        self._reporter = reporter
        self._mishaps = Failures(out, config, reporter)
        self.roster = WorkerPool(out, config, now)
        self._slots = self.roster.slots
        self.room = config.room
        self.queue = RunQueue(host_key(out.me.host))
        self.feeder = Dispatcher(
            out, config, blobs, reporter, self._mishaps, self.roster, self.queue, self.in_hand
        )
        self._chunker = self.feeder.chunker
        self.benched = self._mishaps.benched
        self.breaker = self._mishaps.breaker
        self._handed_back: deque[JobId] = deque(maxlen=MAX_REMEMBERED_JOBS)
        self._copied: deque[JobId] = deque(maxlen=MAX_REMEMBERED_JOBS)  # for a stopped worker
        self.to_drop: list[Span] = []  # these have returned here, and may have a copy here too
        self.halting = 0  # how many `Halted` events are on their way
        self.hunger: Capacity | None = None  # what it could start, and has no calls for
        self.idle_since = math.inf  # it has held no call since
        self.deadline = math.inf

    def held(self) -> Iterator[Range]:
        yield from self.queue
        yield from self.in_hand()

    def in_hand(self) -> Iterator[Range]:
        """What this peer holds outside its deque."""
        for slot in self._slots.values():
            if slot.stopped_at is None:
                yield from slot.ranges
            yield from slot.staged
        yield from self._mishaps.held()

    def announced(self) -> list[Started]:
        running = (slot for slot in self._slots.values() if slot.announced and slot.ranges)
        return [slot.last_call().started_by(self._out.me) for slot in running]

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
                self.feeder.begin_chunk(slot, now)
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
            case WorkerStopped():
                self._on_stopped(slot, event, now)
            case WorkerContinued():
                self._on_continued(slot, now)

    def poll(self, now: float) -> None:
        self._mishaps.poll(now)
        slots = self._slots.values()
        for slot in slots:
            if slot.staged:
                self.feeder.release(slot, now)
            elif now >= slot.deadline:
                self._on_timer(slot, now)
            elif now >= slot.timed_from and now >= slot.timeout_at and not self.halting:
                slot.timed_out = slot.last_call()
                self.roster.kill(slot)
        self.breaker.poll(slots, now)
        self.hunger = None if self._reporter.full else self.feeder.feed(now)
        if self.roster.short_handed:
            self.roster.top_up(self.queue.calls)
        deadline = self._mishaps.deadline
        busy = deadline < math.inf or bool(self.queue.calls)
        for slot in slots:
            busy = busy or not slot.idle
            deadline = min(deadline, slot.deadline)
            if slot.timed_from < math.inf and (timeout_at := slot.timeout_at) < math.inf:
                deadline = min(deadline, timeout_at, now + TIMED_TICK_S)
        self.deadline = min(deadline, self.breaker.due_at(slots))
        self.idle_since = math.inf if busy else min(self.idle_since, now)

    def _on_timer(self, slot: WorkerState, now: float) -> None:
        slot.deadline = math.inf
        if slot.stopped_at is not None and not slot.killed:
            if self._has_stranded_calls():
                self.roster.kill(slot)
            else:
                slot.deadline = now + REPLACE_STOPPED_S
            return
        if not slot.ranges or slot.killed:
            return
        if slot.unwanted:
            self.roster.kill(slot)
        elif slot.ends_soon:
            slot.ends_soon, slot.timed_from = False, max(slot.timed_from, now)
            slot.deadline = max(now + OVERDUE_S / 4, slot.since + self.feeder.announce_after_s)
            if slot.calls > 1:
                self._halt(slot)
        else:
            slot.announced = True
            self._reporter.add(slot.last_call().started_by(self._out.me), now)

    def _has_stranded_calls(self) -> bool:
        """Whether calls that thieves may not take wait here, behind stopped workers alone."""
        if any(slot.busy and slot.stopped_at is None for slot in self._slots.values()):
            return False
        return any(queued.avoid or queued.avoid_hosts for queued in self.queue)

    def _halt(self, slot: WorkerState) -> None:
        if not slot.halted:
            slot.halted = True
            self.halting += 1
            self._out.emit(Halt(slot.number))

    def _unstage(self, slot: WorkerState) -> None:
        if slot.staged:
            self._requeue(slot.staged)
            slot.staged, slot.start_mark, slot.deadline = [], None, math.inf

    def _requeue(self, ranges: list[Range]) -> None:
        for taken in reversed(ranges):
            self.queue.push(taken, front=True)

    def _on_done(self, slot: WorkerState, event: CallsDone, now: float) -> None:
        done = slot.pop_front(event.count)
        returned = event.outcome is Outcome.RETURNED
        if returned or self.breaker.expects_failures(done.job.name):
            self._chunker.measure(done.job, event.count, event.seconds, len(event.body))
        if portion := self._chunker.portion(done.job):
            self._hand_back_bulk(done.job, portion * self.room.cpus, now)
        result = self._result(done, event.outcome, event.body, event.seconds, now)
        if returned:
            self.breaker.on_success(done.job.name, now)
            self._reporter.add(result, now)
            if done.job.id in self._copied:  # the seed tells only other peers to drop them
                self.to_drop.append(done.span())
        else:
            self._mishaps.on_failure(done, result, now - slot.since, now)
        if not slot.ranges and not self.queue.calls:
            self._reporter.hurry()  # the script may be waiting for just this

    def _hand_back_bulk(self, job: Job, portion: int, now: float) -> None:
        """Hands the seed the rest of a job that was stolen before it was known to be bulky."""
        seed, queued = self._reporter.seed, self.queue.of_job(job.id)
        if not seed or seed.id == self._out.me.id or job.id in self._handed_back:
            return
        if sum(map(len, queued)) > 2 * portion:
            self._handed_back.append(job.id)  # if it comes again, the seed cannot do better
            for surplus in self.queue.remove(job.id, 0, job.count):
                self._mishaps.hand_back(surplus, now)

    def _result(
        self, done: Range, outcome: Outcome, body: bytes, seconds: float, now: float
    ) -> Result:
        me = self._out.me.id
        return Result(done.job.id, done.start, done.stop, outcome, body, me, seconds, None, now)

    def _on_stopped(self, slot: WorkerState, event: WorkerStopped, now: float) -> None:
        """Queues a copy of the calls that it has begun. It keeps them too, since it may wake."""
        self._unstage(slot)
        self._requeue(slot.pop_from(event.reached))
        self._requeue(list(slot.ranges))
        self._copied.extend(begun.job.id for begun in slot.ranges)
        slot.stopped_at, slot.halted = now, bool(slot.chunks)
        slot.deadline = now + REPLACE_STOPPED_S
        self._tell_stopped(now)

    def _on_continued(self, slot: WorkerState, now: float) -> None:
        """Drops the copies that still wait here. If the calls are done, the seed will say so."""
        assert slot.stopped_at is not None
        slot.timed_from += now - slot.stopped_at
        slot.stopped_at, slot.deadline = None, now
        for begun in slot.ranges:
            self.queue.remove(begun.job.id, begun.start, begun.stop, begun.hop)
        self._reporter.moved([begun.held_by(self._out.me.id) for begun in slot.ranges], now)
        self._tell_stopped(now)

    def _tell_stopped(self, now: float) -> None:
        """Or the seed would take their calls for running, and name this peer to no thief."""
        stopped = sum(slot.stopped_at is not None for slot in self._slots.values())
        self._reporter.tell_stopped(stopped, now)

    def _on_death(self, slot: WorkerState, event: WorkerDied, now: float) -> None:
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
                self._mishaps.on_failure(culprit, result, now - slot.since, now)
            else:
                self._mishaps.on_crash(culprit, event.how, now - slot.since, now)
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
