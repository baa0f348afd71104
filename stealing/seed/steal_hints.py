"""The seed tells sleeping thieves where calls are waiting. It still assigns nothing.

Lifelines spread work fast, but not past a peer that has none to spare. With about as many long
calls as workers, the last few would wait in one deque while a worker sleeps elsewhere.

In a small run tips come first, since they take a fraction of the messages that lifelines do.
"""

import math
from collections import Counter, defaultdict
from operator import itemgetter

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import StealHint
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.resources import Capacity, Size
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.ownership import Ownership

SMALL_RUN_PEERS = 40  # each of them may come to the seed for its share of a new job
# Between two looks for tips, and longer if they are much work to find.
LEAST_WAIT_S = 0.004
WAIT_PER_ITEM_S = 0.0002  # for each sleeper, and each range that is held
MOST_WAIT_S = 0.2


class StealHints:
    def __init__(
        self, out: Outbox, ledger: Ledger, holders: Ownership, sessions: Followers
    ) -> None:
        self._out = out
        self._ledger = ledger
        self._holders = holders
        self._sessions = sessions
        self._sleepers: dict[PeerId, tuple[Member, Capacity]] = {}  # at most one for each session
        self._invited: set[PeerId] = set()  # to steal from the seed itself, and not yet come
        self._seen_changes = -1
        self._looked_at = -math.inf
        self._ranges = 0  # that were held at the last look
        self.deadline = math.inf

    def add(self, thief: Member, room: Capacity) -> None:
        if thief.id in self._sessions.open:
            self._sleepers[thief.id] = thief, room
            self._invited.discard(thief.id)
            self._seen_changes = -1

    def discard(self, thief: PeerId) -> None:
        self._sleepers.pop(thief, None)
        self._invited.discard(thief)

    def shares_for(self, thief: PeerId) -> int:
        """Among how many peers the seed's own deque should be split, now that this one has come."""
        self._invited.discard(thief)
        return 2 + len(self._invited)

    def poll(self, now: float) -> None:
        if self._sleepers and self._seen_changes != self._holders.changes:
            wait_s = WAIT_PER_ITEM_S * (len(self._sleepers) + self._ranges)
            # In a large run, lifelines get the first go.
            since = self._looked_at if self._is_small else now
            self.deadline = min(self.deadline, since + min(max(LEAST_WAIT_S, wait_s), MOST_WAIT_S))
        if now >= self.deadline:
            self.deadline, self._seen_changes = math.inf, self._holders.changes
            self._ranges = 0
            if self._ledger.pending_calls:
                self._looked_at = now
                self._tip()
            else:
                self._invited.clear()

    @property
    def _is_small(self) -> bool:
        return len(self._sessions.open) <= SMALL_RUN_PEERS

    def _tip(self) -> None:
        held: defaultdict[Size, Counter[PeerId]] = defaultdict(Counter)
        for job, peer, calls in self._holders:
            self._ranges += 1
            if (state := self._ledger.jobs.get(job)) and state.job:
                held[state.job.size][peer] += calls
        for size, calls_by_peer in held.items():
            victims = self._victims(size, calls_by_peer)
            thieves = [thief for thief, room in self._sleepers.values() if room.holds(size)]
            for thief, victim in zip(thieves, victims, strict=False):
                self.discard(thief.id)
                self._out.send(thief, StealHint(victim))
                if victim.id == self._out.me.id and self._is_small:
                    self._invited.add(thief.id)

    def _victims(self, size: Size, calls_by_peer: Counter[PeerId]) -> list[Member]:
        """Each comes once for every theft that it can bear, the richest thefts first."""
        thefts: list[tuple[float, Member]] = []
        for peer, calls in calls_by_peer.items():
            session = self._sessions.open.get(peer)
            if session and session.card and session.lapsed_at is None:
                at_once = min(session.card.workers, session.card.room.at_once(size))
                spare = calls - max(0, at_once - session.stopped)
                if calls >= session.card.workers or (size.cpus * calls >= session.card.room.cpus):
                    self.discard(peer)  # it has woken since
                loots = _loots(spare, evenly=peer == self._out.me.id and self._is_small)
                thefts += ((loot, session.member) for loot in loots)
        return [victim for _, victim in sorted(thefts, key=itemgetter(0), reverse=True)]


def _loots(spare: int, *, evenly: bool) -> list[float]:
    """What the first, the second and each further thief of one victim can expect."""
    if evenly:
        return [spare / (thieves + 1) for thieves in range(1, min(spare, SMALL_RUN_PEERS) + 1)]
    return [spare / 2**thieves for thieves in range(1, max(0, spare).bit_length() + 1)]
