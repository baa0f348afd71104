"""The seed tells sleeping thieves where calls are waiting. It still assigns nothing.

Lifelines spread work fast, but not past a peer that has none to spare. With about as many long
calls as workers, the last few would wait in one deque while a worker sleeps elsewhere.
"""

import math

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.holders import Holders
from swimpool.stealing.io import Outbox
from swimpool.stealing.ledger import Ledger
from swimpool.stealing.messages import Tip
from swimpool.stealing.sessions import Sessions

TIP_EVERY_S = 0.2


class Tipster:
    def __init__(self, out: Outbox, ledger: Ledger, holders: Holders, sessions: Sessions) -> None:
        self._out = out
        self._ledger = ledger
        self._holders = holders
        self._sessions = sessions
        self._sleepers: dict[PeerId, Member] = {}  # at most one entry for each session
        self._seen_changes = -1
        self.deadline = math.inf

    def add(self, thief: Member) -> None:
        if thief.id in self._sessions.open:
            self._sleepers[thief.id] = thief
            self._seen_changes = -1

    def discard(self, thief: PeerId) -> None:
        self._sleepers.pop(thief, None)

    def poll(self, now: float) -> None:
        if now >= self.deadline:
            self.deadline, self._seen_changes = math.inf, self._holders.changes
            self._tip()
        elif self._sleepers and self._seen_changes != self._holders.changes:
            self.deadline = min(self.deadline, now + TIP_EVERY_S)  # lifelines get the first go

    def _tip(self) -> None:
        if not self._ledger.pending_calls:
            return
        held = self._holders.calls_by_peer()
        victims: list[Member] = []
        for peer, calls in held.items():
            session = self._sessions.open.get(peer)
            if session and session.card and session.lapsed_at is None:
                if calls >= session.card.workers:
                    self.discard(peer)
                # Each theft halves what is left.
                victims += [session.member] * max(0, calls - session.card.workers).bit_length()
        for thief, victim in zip(list(self._sleepers.values()), victims, strict=False):
            self.discard(thief.id)
            self._out.send(thief, Tip(victim))
