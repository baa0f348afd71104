"""Notices when the run directory has stopped answering this peer."""

import math
from collections import deque
from collections.abc import Iterable

from swimpool.stealing.protocol.effects import Append, ClaimTerm, Effect, ReadLedger, ReadTerm
from swimpool.stealing.protocol.events import LedgerRead, Synced, TermRead

PATIENCE_S = 120.0  # twice as long as a new file may look absent


class DiskWatchdog:
    """A peer whose disk is stuck can make nothing safe and end nothing, so it must not lead."""

    def __init__(self) -> None:
        self._lease: deque[float] = deque()  # when each open request was made
        self._ledger: deque[float] = deque()
        self._patience_s = PATIENCE_S
        self.stuck_at = math.inf

    def on_effects(self, effects: Iterable[Effect], now: float) -> None:
        for effect in effects:
            if type(effect) in (ReadTerm, ClaimTerm):
                self._lease.append(now)
            elif type(effect) in (ReadLedger, Append):
                self._ledger.append(now)
            else:
                continue
            self.stuck_at = min(self.stuck_at, now + self._patience_s)

    def on_answer(self, answer: TermRead | LedgerRead | Synced, now: float) -> None:
        lane = self._lease if isinstance(answer, TermRead) else self._ledger
        if lane:
            # A ledger that takes this long to read would otherwise unseat every seed in turn.
            self._patience_s = max(self._patience_s, 2 * (now - lane.popleft()))
        oldest = min((lane[0] for lane in (self._lease, self._ledger) if lane), default=math.inf)
        self.stuck_at = oldest + self._patience_s
