"""Both ends of stealing: looking for work, and waking those who have asked for some."""

import math
from bisect import bisect
from collections.abc import Collection, Sequence
from operator import attrgetter
from random import Random

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.protocol.messages import Grant, Idle, Lifeline, Steal, Wake
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Demand
from swimpool.stealing.resources import UNLIMITED_CAPACITY, Capacity, host_key
from swimpool.stealing.seed.steal_hints import SMALL_RUN_PEERS

RANDOM_VICTIMS = 1  # more find scattered work sooner, at a message (and often a handshake) each
ANSWER_TIMEOUT_S = 0.3  # a later grant is still taken
PROMPT_TIPS = 4  # that it asks for at once; they may all be stale, so after that it pauses
TIP_WAIT_S = 0.05  # in a small run, before it looks for work by itself
FIRST_RETRY_S = 0.25
LAST_RETRY_S = 20.0
REWIRE_S = 1.0  # lifelines follow the membership at most this often
MAX_SLEEPERS = 1024


def lifelines(me: PeerId, others: Sequence[Member]) -> list[Member]:
    """The peers 1, 2, 4... places further round the ring of ids.

    Work that appears anywhere then reaches every peer in at most log2 N steals.
    """
    ring = sorted(others, key=attrgetter("id"))
    at = bisect(ring, me, key=lambda member: member.id)
    return [ring[(at + 2**k - 1) % len(ring)] for k in range(len(ring).bit_length())]


class Thief:
    """Looks for work: the last victim and a random one, then lifelines and a tip.

    A lifeline only wakes the thief, which then steals. Calls are never pushed at a peer that has
    found others meanwhile, or has been suspended. It takes calls whose data is on other hosts only
    when none of its victims, the seed among them, has any others.
    """

    def __init__(self, out: Outbox, membership: Membership, rng: Random) -> None:
        self._out = out
        self._membership = membership
        self._rng = rng
        self._host = host_key(out.me.host)
        self._hungry = False
        self._room = UNLIMITED_CAPACITY  # for which it last looked
        self._last_resort: Member | None = None  # it has calls whose data is elsewhere
        self._seed_asked = False
        self._tips_left = 0
        self._wants_tip = False
        self._search_at = math.inf  # until then it relies on tips
        self._victims: list[Member] = []  # the last is tried first
        self._asked: PeerId | None = None
        self._lucky: Member | None = None
        self._lifelines: list[Member] = []
        self._registered: set[PeerId] = set()
        self._wired_version = -1
        self._wired_at = -math.inf
        self._pause_s = FIRST_RETRY_S
        self._retry_at = math.inf
        self.deadline = math.inf

    def poll(
        self,
        room: Capacity | None,
        ahead: bool,
        benched: Collection[bytes],
        paused: Collection[str],
        seed: Member | None,
        now: float,
    ) -> None:
        """It looks `ahead` if the peer is still busy, and so the seed would give it no tip."""
        if room is None:
            self._hungry, self.deadline = False, math.inf
            return
        if not self._hungry:
            self._hungry, self._asked, self._room = True, None, room
            self._last_resort, self._seed_asked = None, False
            self._tips_left, self._wants_tip = PROMPT_TIPS, True
            self._victims = [self._lucky] if self._lucky else []
            small = len(self._membership.live) < SMALL_RUN_PEERS
            self._search_at = now + TIP_WAIT_S * bool(seed and small and not ahead)
            self._restart_pauses(now)
            self.deadline = now
        elif room.exceeds(self._room):
            self._room = room
            self._restart_pauses(now)
            self.deadline = min(self.deadline, self._retry_at)
        if now < self.deadline:
            asleep = self._asked is None and self._search_at == math.inf
            if asleep and self._wired_version != self._membership.version:
                self.deadline = min(self.deadline, max(now, self._wired_at + REWIRE_S))
            return
        if now >= self._search_at or (self._last_resort and self._search_at < math.inf):
            self._search_at = math.inf
            found = self._random_victims(RANDOM_VICTIMS)
            self._victims[:0] = [victim for victim in found if victim not in self._victims]
        if now >= self._retry_at:
            self._retry(room, seed, now)
        if self._last_resort and seed and not self._seed_asked:  # which is where new calls begin
            self._seed_asked = True
            self._put_first(seed)
        appetite = Demand(self._out.me.id, tuple(benched), room, self._host, tuple(paused))
        self._next_victim(appetite, now)
        if self._asked is None and self._wants_tip and self._tips_left and seed:
            self._tips_left, self._wants_tip = self._tips_left - 1, False
            self._out.send(seed, Idle(room))

    def on_answer(self, victim: Member, grant: Grant, now: float) -> None:
        if grant.ranges:
            self._lucky, self._hungry = victim, False
        elif victim.id == self._asked:
            self.deadline = now
            if grant.elsewhere:
                self._last_resort = self._last_resort or victim
            if self._lucky == victim:
                self._lucky = None

    def on_wake(self, lifeline: Member, now: float) -> None:
        self._registered.discard(lifeline.id)
        if self._hungry:
            self._put_first(lifeline)
            if self._asked is None:
                self.deadline = now

    def on_tip(self, victim: Member, picky: bool, now: float) -> None:
        self.on_wake(victim, now)
        if not picky:  # or the same tip would come again and again
            self._restart_pauses(now)
            self._wants_tip = True

    def start_over(self) -> None:
        """It now takes calls that it has been turning down."""
        self._hungry = False
        self._registered.clear()

    def on_lost(self, peer: Member, now: float) -> None:
        """The peer is dead, or its stream broke: it may have forgotten us."""
        self._registered.discard(peer.id)
        if peer.id == self._asked:
            self.on_answer(peer, Grant(()), now)

    def _random_victims(self, count: int) -> list[Member]:
        live = self._membership.live
        return self._rng.sample(live, min(count, len(live)))

    def _put_first(self, victim: Member) -> None:
        self._victims = [other for other in self._victims if other.id != victim.id] + [victim]

    def _restart_pauses(self, now: float) -> None:
        self._pause_s = FIRST_RETRY_S
        self._retry_at = now + self._pause_s

    def _retry(self, room: Capacity, seed: Member | None, now: float) -> None:
        # A busy lifeline passes nothing on, and one that held us dead has forgotten us.
        if seed:
            self._out.send(seed, Idle(room))
        self._victims[:0] = self._random_victims(1)
        if self._lifelines and self._pause_s == LAST_RETRY_S:
            self._registered.discard(self._rng.choice(self._lifelines).id)
        self._pause_s = min(2 * self._pause_s, LAST_RETRY_S)
        self._retry_at = now + self._pause_s

    def _next_victim(self, appetite: Demand, now: float) -> None:
        self._asked = None
        while self._victims or self._last_resort:
            anywhere = not self._victims
            victim = self._victims.pop() if self._victims else self._last_resort
            if anywhere:
                self._last_resort = None
            if victim and self._membership.is_live(victim.id):
                self._out.send(victim, Steal(appetite, anywhere))
                self._asked, self.deadline = victim.id, now + ANSWER_TIMEOUT_S
                return
        self.deadline = min(self._retry_at, self._search_at)
        if self._search_at < math.inf:
            return
        if self._wired_version != self._membership.version:
            if self._lifelines and now < self._wired_at + REWIRE_S:
                self.deadline = min(self.deadline, self._wired_at + REWIRE_S)
            else:
                self._lifelines = lifelines(self._out.me.id, self._membership.live)
                self._registered &= {lifeline.id for lifeline in self._lifelines}
                self._wired_version = self._membership.version
                self._wired_at = now if self._lifelines else -math.inf
        for lifeline in self._lifelines:
            if lifeline.id not in self._registered and self._membership.is_live(lifeline.id):
                self._registered.add(lifeline.id)
                self._out.send(lifeline, Lifeline(appetite))


class Sleepers:
    """The thieves that have a lifeline on this peer."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._waiting: dict[PeerId, tuple[Member, Demand]] = {}

    def add(self, thief: Member, appetite: Demand) -> None:
        self._waiting[thief.id] = thief, appetite
        if len(self._waiting) > MAX_SLEEPERS:
            del self._waiting[next(iter(self._waiting))]

    def discard(self, thief: PeerId) -> None:
        self._waiting.pop(thief, None)

    def poll(self, spare: RunQueue) -> None:
        if self._waiting and spare.calls:
            for thief, appetite in list(self._waiting.values()):
                if spare.has_work_for(appetite):
                    del self._waiting[thief.id]
                    self._out.send(thief, Wake())
