"""Follows the calls that workers have been given, to their end or back into the queue.

Inputs   what workers report, and their timers
Outputs  results and starts, to the `Reporter`; failures, to `Failures`; halts and kills

Invariant: a call that leaves a worker has a result, or is a failure, or is queued again. One that
has children is handed back instead, since only the seed knows what its next attempt must find.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable

from swimpool.p2p.wire import Member
from swimpool.stealing.execution.children import Children
from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.execution.failures import Failures
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import ANNOUNCED, HALTED, KILLED, QUICK, WorkerState
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Job, Outcome, Span
from swimpool.stealing.protocol.events import (
    CallsDone,
    CannotLoad,
    ChunkEnded,
    Halted,
    Impatient,
    Loaded,
    Spawned,
    Unwanted,
    Waiting,
    WorkerContinued,
    WorkerDied,
    WorkerEvent,
    WorkerReady,
    WorkerStopped,
)
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.settings import EXECUTION

MAX_REMEMBERED_JOBS = 256


class Supervisor:
    def __init__(
        self,
        me: Member,
        queue: RunQueue,
        pool: WorkerPool,
        chunker: Chunker,
        children: Children,
        failures: Failures,
        reporter: Reporter,
    ) -> None:
        self._me = me
        self._queue = queue
        self._pool = pool
        self._chunker = chunker
        self._children = children
        self._failures = failures
        self._reporter = reporter
        self._copied: deque[JobId] = deque(maxlen=MAX_REMEMBERED_JOBS)  # from a stopped worker
        self._handed_back: deque[JobId] = deque(maxlen=MAX_REMEMBERED_JOBS)
        self.halts_pending = 0  # how many `Halted` events are on their way

    def handle(self, event: WorkerEvent, now: float) -> Collection[Span]:
        """Returns calls that nobody needs from now on, if this peer may have them."""
        worker = self._pool[event.worker]
        match event:
            case CallsDone():
                return self._on_done(worker, event, now)
            case ChunkEnded():
                expected_s = self._chunker.expected_s(worker.given)
                self._requeue(worker.on_chunk_ended(expected_s, bool(self._queue.calls), now))
            case Spawned() | Waiting() | Impatient() | Unwanted() if _is_stray(event, worker):
                if worker.process is not KILLED:
                    worker.kill()
            case Spawned():
                self._children.on_spawned(worker, event, now)
            case Waiting():
                self._on_waiting(worker, event, now)
            case Impatient():
                worker.parent_in(event.parent).is_impatient = True
            case Unwanted():
                self._children.on_unwanted(worker, event, now)
                return event.children
            case Halted():
                self.halts_pending -= 1
                given = worker.given
                self._requeue(given.pop_from(event.reached))
                if given and now >= worker.since + EXECUTION.late_s:
                    self._chunker.measure(given[-1].job, given.calls, now - worker.since)
            case Loaded():
                worker.on_loaded(now)
            case WorkerReady():
                self._pool.on_ready(worker)
            case CannotLoad():
                skipped = worker.given.pop_front(event.count)
                self._end_parent(worker, skipped)
                self._failures.on_cannot_load(skipped, event, now)
            case WorkerDied():
                self._pool.on_death(event)
                self._on_death(worker, event, now)
            case WorkerStopped():
                self._on_stopped(worker, event, now)
            case WorkerContinued():
                self._on_continued(worker, now)
        return ()

    def check_timers(self, worker: WorkerState, now: float) -> None:
        if now >= worker.deadline:
            self._on_deadline(worker, now)
        elif now >= worker.timeout_at and not self.halts_pending:
            worker.kill(timed_out=worker.given.last_call())

    def take_back(self, spans: Collection[Span], now: float) -> None:
        """Moves unstarted calls into the queue. It is done when `halts_pending` is 0."""
        for worker in self._pool.workers:
            if _overlap(worker.staged, spans):
                self._unstage(worker, now)
            elif _overlap(worker.given, spans):
                self.halts_pending += worker.halt()

    def take_back_staged(self, now: float) -> None:
        for worker in self._pool.workers:
            self._unstage(worker, now)

    def take_back_all(self, but: Collection[int]) -> None:
        """For a peer that is leaving, and listens to no worker. Failures are forgotten."""
        self._requeue(self._failures.withdraw())
        for worker in self._pool.workers:
            self._requeue([parent.call for parent in self._pool.take_waiting_calls(worker)])
            if worker.number not in but:
                self._requeue([*worker.given.pop_from(0), *worker.unstage()])

    def kill_if_long(self, spans: Collection[Span], now: float) -> None:
        """After `take_back`, ends waiting calls at once, and running ones if they turn out long."""
        for worker in self._pool.workers:
            given = worker.given
            if worker.waiting and _overlap([parent.call for parent in worker.waiting], spans):
                if worker.process is not KILLED:
                    worker.kill()
            elif worker.work is HALTED and given and _overlap([given.last_call()], spans):
                worker.on_unwanted(now)

    def _on_deadline(self, worker: WorkerState, now: float) -> None:
        worker.look_again_at(math.inf)
        if worker.process is KILLED:
            return
        if worker.stopped_at is not None:
            if worker.waiting or self._has_stranded_calls():
                worker.kill()
            else:
                worker.look_again_at(now + EXECUTION.replace_stopped_s)
        elif not worker.given:
            return
        elif worker.unwanted:
            worker.kill()
        elif worker.pace is QUICK:
            worker.on_slow(now)
            if worker.given.calls > 1:
                self.halts_pending += worker.halt()
        else:
            worker.on_announced()
            self._reporter.add_start(worker.given.last_call(), now)

    def _has_stranded_calls(self) -> bool:
        """Whether calls that thieves may not take are queued here, behind stopped workers alone."""
        if any(worker.busy and worker.stopped_at is None for worker in self._pool.workers):
            return False
        return any(queued.avoid or queued.avoid_hosts for queued in self._queue)

    def _unstage(self, worker: WorkerState, now: float) -> None:
        for staged in worker.staged if worker.start_mark else ():
            self._reporter.withdraw_start(staged, now)
        self._requeue(worker.unstage())

    def _requeue(self, ranges: list[Range]) -> None:
        for taken in reversed(ranges):
            self._queue.push(taken, front=True)

    def _on_waiting(self, worker: WorkerState, event: Waiting, now: float) -> None:
        """A call that only waits cannot be what kills this peer."""
        self._requeue(self._pool.wait(worker, now))
        parent = worker.waiting[-1]
        parent.awaited, parent.lends_worker = event.child, event.lends_worker
        if worker.pace is ANNOUNCED or parent.call.watch or parent.call.strikes:
            self._reporter.withdraw_start(parent.call, now)
        if worker.unwanted and worker.process is not KILLED:
            worker.kill()

    def _end_parent(self, worker: WorkerState, calls: Range) -> list[Span]:
        """Returns the children that are left unfinished, if one of these calls has any."""
        parent = worker.end_parent(calls)
        return self._children.forget(parent) if parent else []

    def _hand_back_copy(self, call: Range, now: float) -> None:
        for copy in self._queue.remove(call.job.id, call.start, call.stop, call.hop):
            self._reporter.hand_back(copy, now)

    def _on_done(self, worker: WorkerState, event: CallsDone, now: float) -> list[Span]:
        done, breaker = worker.given.pop_front(event.count), self._failures.breaker
        returned = event.outcome is Outcome.RETURNED
        if returned or breaker.expects_failures(done.job.name):
            self._chunker.measure(done.job, event.count, event.seconds, len(event.body))
        if (portion := self._chunker.portion(done.job)) and not done.job.parent:
            self._hand_back_bulk(done.job, portion * self._pool.capacity.cpus, now)
        result = done.result(event.outcome, event.body, self._me.id, event.seconds, now)
        if returned:
            breaker.on_success(done.job.name, now)
            self._reporter.add(result, now, can_wait=done.job.parent is not None)
            if event.folder:
                self._reporter.discard_when_safe(event.folder)
            if done.job.origin and done.job.parent:
                self._children.on_returned(done.job, result)
        else:
            self._failures.on_failure(done, result, now - worker.since, now)
        if not (worker.given or worker.waiting or self._queue.calls):
            self._reporter.hurry()  # the script may be waiting for just this
        needless = self._end_parent(worker, done) if worker.parent else []
        if done.job.id in self._copied:
            needless.append(done.span())
        return needless if returned else []

    def _hand_back_bulk(self, job: Job, portion: int, now: float) -> None:
        """Hands the seed the rest of a job that was stolen before it was known to be bulky."""
        seed, queued = self._reporter.seed, self._queue.of_job(job.id)
        if not seed or seed.id == self._me.id or job.id in self._handed_back:
            return
        if sum(map(len, queued)) > 2 * portion:
            self._handed_back.append(job.id)  # if it comes again, the seed cannot do better
            for surplus in self._queue.remove(job.id, 0, job.count):
                self._reporter.hand_back(surplus, now)

    def _on_stopped(self, worker: WorkerState, event: WorkerStopped, now: float) -> None:
        """Queues a copy of the calls that it has begun. It keeps them too, since it may wake."""
        self._unstage(worker, now)
        self._requeue(worker.given.pop_from(event.reached))
        self._requeue(list(worker.given))
        if worker.parent:
            self._hand_back_copy(worker.parent.call, now)
        self._copied.extend(begun.job.id for begun in worker.given)
        worker.on_stopped(now)
        self._reporter.set_stopped(self._pool.stopped, now)

    def _on_continued(self, worker: WorkerState, now: float) -> None:
        """Drops the copies that still wait here. If the calls are done, the seed will say so."""
        worker.on_continued(now)
        for begun in worker.given:
            self._queue.remove(begun.job.id, begun.start, begun.stop, begun.hop)
        self._reporter.moved([begun.held_by(self._me.id) for begun in worker.given], now)
        self._reporter.set_stopped(self._pool.stopped, now)

    def _on_death(self, worker: WorkerState, event: WorkerDied, now: float) -> None:
        given, killed, age_s = worker.given, worker.process is KILLED, now - worker.since
        self._unstage(worker, now)
        self._requeue(given.pop_from(max(event.reached, given.serial + 1)))
        waiting = self._pool.take_waiting_calls(worker)
        for parent in waiting:
            self._children.forget(parent)
            if parent.call == worker.timed_out:
                self._failures.on_timeout(parent.call, age_s, now)
            elif not (killed or given) and parent is waiting[-1]:
                self._failures.on_crash(parent.call, event.how, age_s, now)
            else:
                self._reporter.hand_back(parent.call, now)
        if given and (not killed or given.last_call() == worker.timed_out):
            (culprit,) = given.pop_from(given.serial + given.calls - 1)
            if killed:
                self._failures.on_timeout(culprit, age_s, now)
            else:
                self._failures.on_crash(culprit, event.how, age_s, now)
        for child in given.pop_from(0) if waiting else ():  # its parent may be needless by now
            self._reporter.hand_back(child, now)
        self._requeue(given.pop_from(0))
        if worker.parent:
            self._children.forget(worker.parent)
            self._hand_back_copy(worker.parent.call, now)
        if worker.unwanted:
            self._hand_back_copy(worker.unwanted, now)


def _is_stray(event: Spawned | Waiting | Impatient | Unwanted, worker: WorkerState) -> bool:
    """Whether it is from a thread that has outlived its call."""
    if isinstance(event, Waiting):
        return not worker.given
    call = event.job.parent if isinstance(event, Spawned) else event.parent
    running = [worker.given[0]] if worker.given else []
    return not (call and _overlap([*running, *(each.call for each in worker.waiting)], [call]))


def _overlap(ranges: Iterable[Range], spans: Collection[Span]) -> bool:
    jobs = {span.job for span in spans} if ranges else ()
    return any(
        span.job == held.job.id and span.start < held.stop and held.start < span.stop
        for held in ranges
        if held.job.id in jobs
        for span in spans
    )
