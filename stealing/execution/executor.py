"""Owns the calls that this peer holds, from their grant until they are reported or stolen.

State    the queue and the workers
Inputs   grants; the seed's `Ask`, `Drop`, `Pause`, `Resume` and `ChildResults`; workers' news
Outputs  orders to workers; results and holdings, to the `Reporter`; `demand`, for the thief

Invariant: once it has disowned calls, it ignores a late grant of them, so the seed can requeue them
at once. A call in a stopped worker is disowned too, and like one on a suspended peer may yet end.
"""

import math
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TypeAlias

from cachetools import FIFOCache

from swimpool.p2p.wire import Member, StreamLost
from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.children import Children
from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.execution.deadlocks import Deadlocks
from swimpool.stealing.execution.dispatch import Dispatcher
from swimpool.stealing.execution.failures import Failures
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.supervisor import Supervisor
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import ANNOUNCED, KILLED, STAGED
from swimpool.stealing.ids import BlobId, JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import Entry, Result, Span
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.events import WorkerEvent
from swimpool.stealing.protocol.messages import (
    Ask,
    ChildResults,
    Drop,
    Grant,
    Lend,
    Pause,
    Report,
    Resume,
    Steal,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import (
    TERM_SHIFT,
    WATCHED_CHUNKS,
    Demand,
    Move,
    Range,
    ungranted_hop,
)
from swimpool.stealing.resources import Capacity, host_key
from swimpool.stealing.settings import EXECUTION

MAX_DISOWNED = 4096  # forgetting one can cost a duplicate, never a call


class Executor:
    Input: TypeAlias = (
        WorkerEvent | Grant | Report | Ask | Drop | Pause | Resume | ChildResults | StreamLost
    )

    def __init__(
        self, out: Outbox, config: Config, blobs: BlobCache, reporter: Reporter, now: float
    ) -> None:
        self._me = me = out.me
        self._blobs = blobs
        self._reporter = reporter
        self._queue = queue = RunQueue(host_key(me.host))
        self._pool = pool = WorkerPool(out, config, now)
        self._chunker = chunker = Chunker(config.workers, config.timing.brief_s, config.shared)
        self._failures = failures = Failures(me, config, reporter)
        self._dispatcher = Dispatcher(config, queue, pool, chunker, blobs, failures, reporter)
        self._children = children = Children(out, config, queue, pool, blobs, reporter)
        self._deadlocks = Deadlocks(me, config, queue, pool, reporter)
        self._supervisor = Supervisor(me, queue, pool, chunker, children, failures, reporter)
        self._workers_wanted = config.workers
        self._tells_of_waiting = config.shared
        self._orders: deque[Ask | Drop] = deque()  # each may have to wait for workers to halt
        self._disowned: FIFOCache[tuple[JobId, int], IntervalSet] = FIFOCache(MAX_DISOWNED)
        self._renewed_in = math.inf if config.has_script else 0  # a term
        self.spare: Capacity | None = None  # what it could start, and has no calls for
        self.idle_since = math.inf  # it has held no call since
        self.deadline = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, WorkerEvent):
            if needless := self._supervisor.handle(event, now):
                self._orders.append(Drop(tuple(needless)))
        elif isinstance(event, Grant):
            self._on_grant(sender, event, now)
        elif isinstance(event, Report):
            self._on_report(sender, event)
        elif isinstance(event, StreamLost):
            if self._reporter.reports_to(event.peer):
                self._children.on_seed_lost(now)
        elif self._reporter.reports_to(sender):
            if isinstance(event, Ask | Drop):
                self._orders.append(event)
            elif isinstance(event, ChildResults):
                self._children.on_results(event, now)
            else:
                self._failures.breaker.on_order(event, now)

    def poll(self, now: float) -> None:
        workers, failures = self._pool.workers, self._failures
        if now >= self._blobs.deadline:
            self._give_up(self._blobs.retry(self._reporter.seed, now), now)
        if self._orders:
            self._obey(now)
        failures.poll(now)
        for worker in workers:
            if worker.work is STAGED:
                self._dispatcher.run_staged(worker, now)
            elif worker.given or now >= worker.deadline:
                self._supervisor.check_timers(worker, now)
            if worker.is_outdated and worker.idle:
                self._pool.retire(worker)
        failures.breaker.poll(workers, now)
        if has_waiting_calls := bool(self._pool.with_waiting_calls):
            self._children.poll(now)
        if self._reporter.full:  # too many results are not yet safe, so none is started or stolen
            self.spare = None
        elif not self._orders:  # one that waits for a halt would take the calls back again
            self.spare = self._dispatcher.dispatch(now)
        queued = self._queue.calls
        self._pool.top_up(queued)
        deadline = failures.deadline
        busy = deadline < math.inf or queued > 0
        if has_waiting_calls or self._deadlocks.deadline < math.inf:
            self._deadlocks.poll(now)
            deadline = min(deadline, self._deadlocks.deadline)
        if has_waiting_calls:
            deadline = min(deadline, self._children.deadline)
        if len(workers) > self._workers_wanted:
            deadline = min(deadline, self._pool.trim(now))
        if self._tells_of_waiting:
            self._reporter.set_waiting(has_waiting_calls and self._pool.waiting_calls, now)
        for worker in workers:
            busy = busy or not worker.idle
            if worker.deadline < deadline:
                deadline = worker.deadline
            if worker.given and (timeout_at := worker.timeout_at) < math.inf:
                # A peer notices that it was suspended only by missing a deadline.
                deadline = min(deadline, timeout_at, now + EXECUTION.timeout_tick_s)
        self.deadline = min(deadline, failures.breaker.due_at(workers), self._blobs.deadline)
        self.idle_since = math.inf if busy else min(self.idle_since, now)

    # What it holds, and how it fares.

    @property
    def queued_calls(self) -> int:
        return self._queue.calls

    def in_hand(self) -> Iterator[Range]:
        """What this peer holds outside its queue."""
        return self._dispatcher.in_hand()

    def held(self) -> list[Range]:
        return [*self._queue, *self.in_hand()]

    def needed_blobs(self) -> set[BlobId]:
        return {
            *(name for held in self.held() for name in held.blobs),
            *self._children.needed_blobs(),
        }

    def notes(self) -> list[Entry]:
        """What a new seed must be told again: what it cannot load, and its long calls."""
        slow = (each.given for each in self._pool.workers if each.pace is ANNOUNCED and each.given)
        starts = (given.last_call().started_by(self._me) for given in slow)
        return [*self._failures.benched.values(), *starts]

    @property
    def broken(self) -> str | None:
        """Why no worker can be started."""
        return self._pool.broken

    @property
    def out_of_time_at(self) -> float:
        return self._dispatcher.out_of_time_at

    # For the thief.

    @property
    def looks_ahead(self) -> bool:
        """Whether `spare` is the capacity of a worker that is still busy."""
        return self._dispatcher.looks_ahead

    @property
    def resumes(self) -> int:
        return self._failures.breaker.resumes

    def least_depth(self) -> int:
        return self._pool.least_depth()

    def demand(self, capacity: Capacity) -> Demand:
        me, failures = self._me, self._failures
        benched, paused = tuple(failures.benched), tuple(failures.breaker.paused)
        return Demand(me.id, benched, capacity, host_key(me.host), paused, self.least_depth())

    # For the victim.

    def has_work_for(self, demand: Demand) -> bool:
        return self._queue.has_work_for(demand)

    def give(self, steal: Steal, shares: int, now: float) -> list[Range]:
        stolen = self._queue.steal(steal.demand, steal.anywhere, shares, self._chunker.portion)
        if stolen:
            self._reporter.moved([each.held_by(steal.demand.thief) for each in stolen], now)
        return stolen

    def lend(self, lend: Lend, now: float) -> Range | None:
        """Gives up a call next to one that is running here, as the likeliest to be good."""
        demand = Demand(lend.to.id, host=host_key(lend.to.host))
        edges = {(held.job.id, held.stop) for held in self.in_hand()}
        for queued in sorted(self._queue, key=lambda each: (each.job.id, each.start) not in edges):
            fits = queued.job.name == lend.function and lend.capacity.holds(queued.job.size)
            if fits and demand.takes(queued) and not (queued.attempts or queued.strikes):
                call = self._queue.take_first(queued)
                trial = replace(call, hop=call.hop + 1, trial=True)
                self._reporter.moved([trial.held_by(lend.to.id)], now)
                return trial
        return None

    # When the seed changes.

    def forget_orders(self) -> None:
        self._orders.clear()

    def renew_workers(self, term: int) -> None:
        """Those that have made calls are replaced, each as soon as it is idle."""
        self._renewed_in = term
        for worker in self._pool.workers:
            worker.outdate()

    def drop_old_calls(self) -> None:
        """Those that are queued, and those that would go on submitting others."""
        for queued in list(self._queue):
            self._queue.remove(queued.job.id, queued.start, queued.stop)
        for worker in self._pool.workers:
            if worker.all_parents() and worker.process is not KILLED:
                worker.kill()

    def take_from_ledger(self, ledger: Ledger) -> None:
        """Takes on the pending calls, while it is not yet known whether their seed is dead."""
        if self._reporter.seed:
            return
        for blob in ledger.take_blobs():
            self._blobs.add(blob)
        hop = ungranted_hop(self._me.id)
        for state in ledger.jobs.values():
            if state.job and self._pool.capacity.holds(state.job.size):
                calls = IntervalSet(state.pending)
                for span in state.with_history():  # these are for a seed to judge
                    calls.remove(span.start, span.stop)
                for start, stop in calls:
                    taken = Range(state.job, start, stop, hop, WATCHED_CHUNKS, has_children=True)
                    self._queue.push(taken)

    def drop_ungranted_calls(self) -> None:
        for queued in list(self._queue):
            if queued.hop == ungranted_hop(self._me.id):
                self._queue.remove(queued.job.id, queued.start, queued.stop, queued.hop)

    # When this peer is leaving.

    def hand_back_all(self, but: Collection[int], now: float) -> None:
        """Keeps only the calls of these workers. From then on, it is called in place of `poll`."""
        self._supervisor.take_back_all(but)
        if not self._reporter.reports_to(self._me):  # its own seed would grant them again
            for queued in list(self._queue):
                for calls in self._queue.remove(queued.job.id, queued.start, queued.stop):
                    self._reporter.hand_back(calls, now)
        while self._orders:
            if isinstance(order := self._orders.popleft(), Ask):
                self._answer(order, now)

    def _on_grant(self, victim: Member, grant: Grant, now: float) -> None:
        taken: list[Range] = []
        for granted in grant.ranges:
            if self._disowned and (late := self._disowned.get((granted.job.id, granted.hop))):
                taken += (granted.part(a, b) for a, b in late.gaps(granted.start, granted.stop))
            else:
                taken.append(granted)
        for granted in taken:
            if (
                term := granted.hop >> TERM_SHIFT
            ) > self._renewed_in:  # stolen before its roll call
                self.renew_workers(term)
            self._queue.push(granted)
        if taken and victim.id != self._me.id:
            self._blobs.expect((name for r in taken for name in r.blobs), victim, now)
            self._reporter.moved([granted.held_by(self._me.id) for granted in taken], now)

    def _on_report(self, sender: Member, report: Report) -> None:
        """The seed's thieves may know before its own workers that its calls are bulky."""
        for entry in report.entries if sender.id != self._me.id else ():
            if type(entry) is Result and (queued := self._queue.of_job(entry.job)):
                calls = entry.stop - entry.start
                self._chunker.weigh(queued[0].job, calls, entry.seconds, len(entry.body))

    def _give_up(self, lost: set[BlobId], now: float) -> None:
        """Hands back the calls that need these blobs."""
        if lost:
            self._supervisor.take_back_staged(now)
            for queued in [r for r in self._queue if not lost.isdisjoint(r.blobs)]:
                for calls in self._queue.remove(queued.job.id, queued.start, queued.stop):
                    self._reporter.hand_back(calls, now)

    def _obey(self, now: float) -> None:
        supervisor = self._supervisor
        while self._orders:
            order = self._orders[0]
            if isinstance(order, Drop):
                supervisor.take_back(order.spans, now)
            elif order.recall:
                supervisor.take_back([Span(m.job, m.start, m.stop) for m in order.moves], now)
            if supervisor.halts_pending:
                return
            self._orders.popleft()
            if isinstance(order, Ask):
                self._answer(order, now)
            else:
                for span in order.spans:  # an aborted call may be wanted again by now
                    for dropped in self._queue.remove(span.job, span.start, span.stop):
                        self._reporter.hand_back(dropped, now)
                supervisor.kill_if_long(order.spans, now)

    def _answer(self, ask: Ask, now: float) -> None:
        me, queue = self._me.id, self._queue
        in_hand: dict[JobId, list[Range]] = {}
        for held in self.in_hand():
            in_hand.setdefault(held.job.id, []).append(held)
        confirmed: list[Move] = []
        disowned: list[Move] = []
        for asked in ask.moves:
            if ask.recall:
                queue.remove(asked.job, asked.start, asked.stop, asked.hop)
            here = IntervalSet()
            for held in (*queue.of_job(asked.job), *in_hand.get(asked.job, ())):
                low, high = max(held.start, asked.start), min(held.stop, asked.stop)
                if low < high and held.hop >= asked.hop:
                    here.add(low, high)
                    confirmed.append(Move(asked.job, low, high, me, held.hop))
            for low, high in here.gaps(asked.start, asked.stop):
                disowned.append(Move(asked.job, low, high, me, asked.hop))
                self._disowned.setdefault((asked.job, asked.hop), IntervalSet()).add(low, high)
        self._reporter.answer(ask.number, confirmed, disowned, now)
