"""How long each suspect has been silent, and when to probe it again.

A suspect is declared dead only by a peer whose own probe fails after the timeout. Its accusers
probe just in time for that. Those who only heard of it wait longer, at random, so that they
normally hear the verdict first, and a thousand peers do not all probe one.
"""

import heapq
from random import Random

from swimpool.p2p.swim.messages import Record
from swimpool.p2p.swim.settings import (
    Settings,
    confirmations_wanted,
    suspicion_stretch,
    suspicion_timeout_s,
)
from swimpool.p2p.swim.table import Table
from swimpool.p2p.wire import PeerId

ROUNDING_S = 1e-6  # sums of periods must not miss a timeout by one bit


class Suspicions:
    def __init__(self, table: Table, rng: Random, settings: Settings) -> None:
        self._table = table
        self._rng = rng
        self._settings = settings
        self._since: dict[PeerId, float] = {}
        self._peak = 0  # the most suspects since there were none: a mass kill counts to its end
        self._checks: list[tuple[float, PeerId, float]] = []  # a heap of (when, who, since)

    def begin(self, id: PeerId, now: float) -> None:
        self._since[id] = now
        self._peak = max(self._peak, len(self._since))
        wait_s = self._timeout_s() * (1.5 + self._rng.random())
        heapq.heappush(self._checks, (now + wait_s, id, now))

    def pursue(self, id: PeerId) -> None:
        """Probe this suspect so that the probe ends when its time is up."""
        since = self._since[id]
        when = since + self._timeout_s() - self._settings.period_s
        heapq.heappush(self._checks, (when, id, since))

    def end(self, id: PeerId) -> None:
        self._since.pop(id, None)
        if not self._since:
            self._peak = 0

    def restart(self, now: float) -> None:
        self._checks.clear()
        for id in self._since:
            self.begin(id, now)

    def due(self, now: float) -> list[PeerId]:
        """The suspects to probe now. Each is due again in every period until it is settled."""
        due: dict[PeerId, float] = {}
        while self._checks and self._checks[0][0] <= now + ROUNDING_S:
            _, id, since = heapq.heappop(self._checks)
            if self._since.get(id) == since:
                due[id] = since
        for id, since in due.items():
            heapq.heappush(self._checks, (now, id, since))
        return list(due)

    def has_expired(self, record: Record, healthy: bool, now: float) -> bool:
        wanted = confirmations_wanted(self._table.members, self._peak, healthy)
        stretch = suspicion_stretch(self._settings, max(0, len(record.witnesses) - 1), wanted)
        return now + ROUNDING_S >= self._since[record.member.id] + stretch * self._timeout_s()

    def _timeout_s(self) -> float:
        return suspicion_timeout_s(self._settings, self._table.members)
