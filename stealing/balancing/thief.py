"""The thief's side of stealing: it looks for calls whenever the executor has capacity to spare.

    busy -> asking        a worker is idle. It asks its last victim, then any that it was told of
    asking -> asleep      all have refused. It registers with its lifelines, and tells the seed
    asleep -> asking      a lifeline wakes it, the seed sends a hint, or its pause is over
    any -> busy           it gets calls, or has no capacity left

In a small run it waits a moment for the seed's hint before it registers with its lifelines.
It takes calls whose data is on other hosts only when no victim, the seed included, has any others.

Invariant: a victim sends calls only when it is asked. A lifeline just wakes the thief, since that
may have found other work meanwhile, or been suspended.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from operator import attrgetter
from random import Random
from typing import TypeAlias

from swimpool.p2p.swim.membership import Changed, Membership
from swimpool.p2p.wire import Member, PeerId, StreamLost
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.protocol.events import lost_peer
from swimpool.stealing.protocol.messages import Grant, Idle, Lifeline, Steal, StealHint, Wake
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Demand
from swimpool.stealing.resources import UNLIMITED_CAPACITY, Capacity
from swimpool.stealing.settings import STEALING


def lifelines(me: PeerId, others: Sequence[Member]) -> list[Member]:
    """The peers 1, 2, 4... places further round the ring of ids.

    Work that appears anywhere then reaches every peer in at most log2 N steals.
    """
    ring = sorted(others, key=attrgetter("id"))
    at = bisect(ring, me, key=lambda member: member.id)
    return [ring[(at + 2**k - 1) % len(ring)] for k in range(len(ring).bit_length())]


class Thief:
    Input: TypeAlias = Grant | Wake | StealHint | StreamLost | Changed

    def __init__(
        self,
        out: Outbox,
        membership: Membership,
        executor: Executor,
        reporter: Reporter,
        rng: Random,
    ) -> None:
        self._out = out
        self._membership = membership
        self._rng = rng
        self._executor = executor
        self._reporter = reporter
        self._resumes = 0  # of the executor's, that it knows of
        self._least_depth = 0  # with which it last looked
        self._looking = False
        self._capacity = UNLIMITED_CAPACITY  # for which it last looked
        self._last_resort: Member | None = None  # it has calls whose data is elsewhere
        self._seed_asked = False
        self._hints_left = 0
        self._wants_hint = False
        self._register_at = math.inf  # until then it relies on hints
        self._victims: list[Member] = []  # the last is tried first
        self._asked: PeerId | None = None
        self._last_victim: Member | None = None
        self._lifelines: list[Member] = []
        self._registered: set[PeerId] = set()
        self._lifelines_version = -1
        self._lifelines_at = -math.inf
        self._pause_s = STEALING.first_retry_s
        self._retry_at = math.inf
        self.deadline = math.inf

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Grant):
            self._on_answer(sender, event, now)
        elif isinstance(event, Wake):
            self._on_wake(sender, now)
        elif isinstance(event, StealHint):
            self._on_wake(event.victim, now)
            demand = self._executor.demand(self._capacity)
            is_choosy = demand.benched or demand.paused or demand.least_depth
            if not is_choosy:  # or the same hint would come for ever
                self._restart_pauses(now)
                self._wants_hint = True
        elif lost := lost_peer(event):
            self._registered.discard(lost.id)
            if lost.id == self._asked:
                self._on_answer(lost, Grant(()), now)

    def poll(self, now: float) -> None:
        executor, seed = self._executor, self._reporter.seed
        capacity = executor.spare
        if capacity is None:
            self._looking, self.deadline = False, math.inf
            return
        least_depth = executor.least_depth()
        if self._resumes != executor.resumes or least_depth < self._least_depth:
            self._looking = False  # it now takes calls that it has been turning down
            self._registered.clear()
        self._resumes, self._least_depth = executor.resumes, least_depth
        if not self._looking:
            self._looking, self._asked, self._capacity = True, None, capacity
            self._last_resort, self._seed_asked = None, False
            self._hints_left, self._wants_hint = STEALING.prompt_hints, True
            self._victims = [self._last_victim] if self._last_victim else []
            small = STEALING.is_small_run(len(self._membership.live) + 1)
            # The seed gives no hint to a peer that is still busy.
            awaits_hint = seed and small and not executor.looks_ahead
            self._register_at = now + STEALING.hint_wait_s if awaits_hint else now
            self._restart_pauses(now)
            self.deadline = now
        elif capacity.exceeds(self._capacity):
            self._capacity = capacity
            self._restart_pauses(now)
            self.deadline = min(self.deadline, self._retry_at)
        if now < self.deadline:
            asleep = self._asked is None and self._register_at == math.inf
            if asleep and self._lifelines_version != self._membership.version:
                self.deadline = min(self.deadline, max(now, self._lifelines_at + STEALING.rewire_s))
            return
        if now >= self._register_at or self._last_resort:
            self._register_at = math.inf
        if now >= self._retry_at:
            self._retry(capacity, seed, now)
        if self._last_resort and seed and not self._seed_asked:  # which is where new calls begin
            self._seed_asked = True
            self._put_first(seed)
        self._next_victim(executor.demand(capacity), now)
        if self._asked is None and self._wants_hint and self._hints_left and seed:
            self._hints_left, self._wants_hint = self._hints_left - 1, False
            self._out.send(seed, Idle(capacity))

    def _on_answer(self, victim: Member, grant: Grant, now: float) -> None:
        if grant.ranges:
            self._last_victim, self._looking = victim, False
        elif victim.id == self._asked:
            self.deadline = now
            if grant.elsewhere:
                self._last_resort = self._last_resort or victim
            if self._last_victim == victim:
                self._last_victim = None

    def _on_wake(self, lifeline: Member, now: float) -> None:
        self._registered.discard(lifeline.id)
        if self._looking:
            self._put_first(lifeline)
            if self._asked is None:
                self.deadline = now

    def _put_first(self, victim: Member) -> None:
        self._victims = [other for other in self._victims if other.id != victim.id] + [victim]

    def _restart_pauses(self, now: float) -> None:
        self._pause_s = STEALING.first_retry_s
        self._retry_at = now + self._pause_s

    def _retry(self, capacity: Capacity, seed: Member | None, now: float) -> None:
        # A wake may never come: a lifeline may have no spare calls, or have thought us dead.
        if seed:
            self._out.send(seed, Idle(capacity))
        if self._lifelines and self._pause_s == STEALING.last_retry_s:
            self._registered.discard(self._rng.choice(self._lifelines).id)
        self._pause_s = min(2 * self._pause_s, STEALING.last_retry_s)
        self._retry_at = now + self._pause_s

    def _next_victim(self, demand: Demand, now: float) -> None:
        self._asked = None
        while self._victims or self._last_resort:
            anywhere = not self._victims
            victim = self._victims.pop() if self._victims else self._last_resort
            if anywhere:
                self._last_resort = None
            if victim and self._membership.is_live(victim.id):
                self._out.send(victim, Steal(demand, anywhere))
                self._asked, self.deadline = victim.id, now + STEALING.answer_timeout_s
                return
        self.deadline = min(self._retry_at, self._register_at)
        if self._register_at < math.inf:
            return
        if self._lifelines_version != self._membership.version:
            if self._lifelines and now < self._lifelines_at + STEALING.rewire_s:
                self.deadline = min(self.deadline, self._lifelines_at + STEALING.rewire_s)
            else:
                self._lifelines = lifelines(self._out.me.id, self._membership.live)
                self._registered &= {lifeline.id for lifeline in self._lifelines}
                self._lifelines_version = self._membership.version
                self._lifelines_at = now if self._lifelines else -math.inf
        for lifeline in self._lifelines:
            if lifeline.id not in self._registered and self._membership.is_live(lifeline.id):
                self._registered.add(lifeline.id)
                self._out.send(lifeline, Lifeline(demand))
