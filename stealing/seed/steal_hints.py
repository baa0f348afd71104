"""The seed tells idle thieves where calls are waiting. They still have to steal them.

Lifelines spread work fast, but not past a peer that has none to spare. With about as many long
calls as workers, the last few would wait in one queue while a worker is idle elsewhere.

In a small run hints come first, since they take a fraction of the messages that lifelines do, and
the seed splits its own calls evenly among the thieves that it has invited.
"""

import math
from collections.abc import Mapping
from operator import itemgetter

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Split, StealHint
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.resources import Capacity, Size
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.ownership import Ownership
from swimpool.stealing.settings import STEALING


class StealHints:
    def __init__(
        self, out: Outbox, ledger: Ledger, ownership: Ownership, followers: Followers
    ) -> None:
        self._out = out
        self._ledger = ledger
        self._ownership = ownership
        self._followers = followers
        self._sleepers: dict[PeerId, tuple[Member, Capacity]] = {}  # at most one for each session
        self._invited: set[PeerId] = set()  # to steal from the seed itself, and not yet come
        self._seen_changes = -1
        self._looked_at = -math.inf
        self._holders = 0  # at the last look
        self.has_spare_thieves = False  # the last look found no victim for them
        self.deadline = math.inf

    def on_idle(self, thief: Member, capacity: Capacity) -> None:
        if thief.id in self._followers.open:
            self._sleepers[thief.id] = thief, capacity
            self._invited.discard(thief.id)
            self._seen_changes = -1

    def discard(self, thief: PeerId) -> None:
        self._sleepers.pop(thief, None)
        self.has_spare_thieves &= bool(self._sleepers)
        self._invited.discard(thief)

    def on_steal(self, thief: PeerId) -> None:
        self._invited.discard(thief)
        if self._invited:
            self._out.send(self._out.me, Split(thief, 2 + len(self._invited)))

    def poll(self, now: float) -> None:
        if self._sleepers and self._seen_changes != self._ownership.changes:
            wait_s = STEALING.hint_pause_per_item_s * (len(self._sleepers) + self._holders)
            # In a large run, lifelines get the first go.
            since = self._looked_at if self._followers.is_small_run else now
            wait_s = min(max(STEALING.least_hint_pause_s, wait_s), STEALING.most_hint_pause_s)
            self.deadline = min(self.deadline, since + wait_s)
        if now >= self.deadline:
            self.deadline, self._seen_changes = math.inf, self._ownership.changes
            self._holders = 0
            if self._ledger.pending_calls:
                self._looked_at = now
                self._send_hints()
            else:
                self._invited.clear()
            self.has_spare_thieves = bool(self._sleepers and self._ledger.pending_calls)

    def _send_hints(self) -> None:
        for size, calls_by_peer in self._ownership.calls_by_size():
            self._holders += len(calls_by_peer)
            victims = self._victims(size, calls_by_peer)
            thieves = [thief for thief, capacity in self._sleepers.values() if capacity.holds(size)]
            for thief, victim in zip(thieves, victims, strict=False):
                self.discard(thief.id)
                self._out.send(thief, StealHint(victim))
                if victim.id == self._out.me.id and self._followers.is_small_run:
                    self._invited.add(thief.id)

    def _victims(self, size: Size, calls_by_peer: Mapping[PeerId, int]) -> list[Member]:
        """Lists victims by the size of the steal, largest first, each once for every steal."""
        steals: list[tuple[float, Member]] = []
        for peer, held in calls_by_peer.items():
            session = self._followers.open.get(peer)
            if session and session.info and session.lapsed_at is None:
                calls = held - session.waiting
                at_once = min(session.info.workers, session.info.capacity.at_once(size))
                spare = calls - max(0, at_once - session.stopped)
                if calls >= session.info.workers or (
                    size.cpus * calls >= session.info.capacity.cpus
                ):
                    self.discard(peer)  # it has woken since
                shares = _shares(
                    spare, evenly=peer == self._out.me.id and self._followers.is_small_run
                )
                steals += ((stolen, session.member) for stolen in shares)
        return [victim for _, victim in sorted(steals, key=itemgetter(0), reverse=True)]


def _shares(spare: int, *, evenly: bool) -> list[float]:
    """What the first, the second and each further thief of one victim can expect."""
    if evenly:
        return [
            spare / (thieves + 1) for thieves in range(1, min(spare, STEALING.small_run_peers) + 1)
        ]
    return [spare / 2**thieves for thieves in range(1, max(0, spare).bit_length() + 1)]
