"""A peer's side of the recovery rule: it takes ranges in, gives them out and accounts for them."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.ids import JobId
from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import Entry, Result, Span
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Ask, Drop, Grant, Lend, Steal
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import WATCHED_CHUNKS, Demand, Move, Range, ungranted_hop
from swimpool.stealing.resources import host_key

MAX_DISOWNED = 4096  # forgetting one can cost a duplicate, never a call


class Victim:
    def __init__(self, out: Outbox, crew: Executor, blobs: BlobCache, reporter: Reporter) -> None:
        self._out = out
        self._crew = crew
        self._chunker = crew.feeder.chunker
        self._blobs = blobs
        self._reporter = reporter
        self._ungranted = ungranted_hop(out.me.id)
        self._disowned: dict[tuple[JobId, int], IntervalSet] = {}  # by job and hop
        self._steals: dict[PeerId, tuple[Member, Steal, int]] = {}
        self._orders: deque[Ask | Drop] = deque()

    def holdings(self) -> list[Move]:
        return [held.held_by(self._out.me.id) for held in self._crew.held()]

    def on_steal(self, thief: Member, steal: Steal, shares: int) -> None:
        """The thief gets one of so many `shares`."""
        self._steals[thief.id] = thief, steal, shares

    def serve_thieves(self, now: float) -> None:
        """Our own workers must have fed first, or two idle peers could pass a call to and fro."""
        queue = self._crew.queue
        if self._steals and not queue.calls:
            self._crew.take_back_next()
            if self._crew.halting:
                return
        for thief, steal, shares in self._steals.values():
            loot = queue.steal(steal.appetite, steal.anywhere, shares, self._chunker.portion)
            elsewhere = not loot and queue.has_work_for(steal.appetite)
            self._out.send(thief, Grant(tuple(loot), elsewhere))
            if loot:
                self._reporter.moved([stolen.held_by(thief.id) for stolen in loot], now)
        self._steals.clear()

    def on_lend(self, lend: Lend, now: float) -> None:
        """Picks a call next to one that is running here, as the likeliest to be good."""
        queue, appetite = self._crew.queue, Demand(lend.to.id, host=host_key(lend.to.host))
        edges = {(held.job.id, held.stop) for held in self._crew.in_hand()}
        for queued in sorted(queue, key=lambda each: (each.job.id, each.start) not in edges):
            fits = queued.job.name == lend.function and lend.room.holds(queued.job.size)
            if fits and appetite.takes(queued) and not (queued.attempts or queued.doubt):
                call = queue.remove(queued.job.id, queued.start, queued.start + 1)[0]
                trial = replace(call, hop=call.hop + 1, trial=True)
                self._out.send(lend.to, Grant((trial,)))
                self._reporter.moved([trial.held_by(lend.to.id)], now)
                return

    def on_reported(self, entries: Iterable[Entry]) -> None:
        """The seed's thieves may know before its own workers that its calls are bulky."""
        for entry in entries:
            if type(entry) is Result and (queued := self._crew.queue.of_job(entry.job)):
                calls = entry.stop - entry.start
                self._chunker.weigh(queued[0].job, calls, entry.seconds, len(entry.body))

    def on_grant(self, victim: Member, grant: Grant, now: float) -> None:
        taken: list[Range] = []
        for granted in grant.ranges:
            # What we have told the seed that we lack is another's by now, however late it comes.
            if late := self._disowned.get((granted.job.id, granted.hop)):
                taken += (granted.part(a, b) for a, b in late.gaps(granted.start, granted.stop))
            else:
                taken.append(granted)
        for granted in taken:
            self._crew.queue.push(granted)
        if taken and victim.id != self._out.me.id:
            self._blobs.expect((name for r in taken for name in r.job.blobs), victim, now)
            self._reporter.moved([granted.held_by(self._out.me.id) for granted in taken], now)

    def take_from_ledger(self, ledger: Ledger) -> None:
        """Takes on the pending calls, while it is not yet known whether their seed is dead."""
        for blob in ledger.take_blobs():
            self._blobs.add(blob)
        for state in ledger.jobs.values():
            if state.job and self._crew.room.holds(state.job.size):
                for span in state.suspects():  # these are for a seed to judge
                    state.pending.remove(span.start, span.stop)
                for start, stop in state.pending:
                    taken = Range(state.job, start, stop, self._ungranted, WATCHED_CHUNKS)
                    self._crew.queue.push(taken)

    def return_to_ledger(self) -> None:
        for queued in list(self._crew.queue):
            if queued.hop == self._ungranted:
                self._crew.queue.remove(queued.job.id, queued.start, queued.stop, queued.hop)

    def on_order(self, order: Ask | Drop) -> None:
        self._orders.append(order)

    def forget_orders(self) -> None:
        self._orders.clear()

    def poll(self, now: float) -> None:
        while self._orders:
            order = self._orders[0]
            if isinstance(order, Drop):
                self._crew.take_back(order.spans)
            elif order.recall:
                self._crew.take_back([Span(m.job, m.start, m.stop) for m in order.moves])
            if self._crew.halting:
                return
            self._orders.popleft()
            if isinstance(order, Ask):
                self._answer(order, now)
            else:
                for span in order.spans:
                    self._crew.queue.remove(span.job, span.start, span.stop)
                self._crew.interrupt(order.spans, now)

    def _answer(self, ask: Ask, now: float) -> None:
        me, queue = self._out.me.id, self._crew.queue
        in_hand: dict[JobId, list[Range]] = {}
        for held in self._crew.in_hand():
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
                if len(self._disowned) > MAX_DISOWNED:
                    del self._disowned[next(iter(self._disowned))]
        self._reporter.moved(confirmed, now)
        self._reporter.disown(disowned, now)
        self._reporter.answered(ask.number, now)
