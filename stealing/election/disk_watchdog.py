"""Times a peer's requests to the run directory.

A peer whose disk is stuck can make nothing safe and end nothing, so it must not lead.
"""

import math
from collections import deque

from swimpool.stealing.protocol.effects import Append, ClaimTerm, ReadLedger, ReadTerm
from swimpool.stealing.protocol.events import LedgerRead, Synced, TermRead
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import ELECTION


class DiskWatchdog:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        # When each open request was made. The shell answers those of each kind in order.
        self._lease: deque[float] = deque()
        self._ledger: deque[float] = deque()
        self._patience_s = ELECTION.disk_patience_s
        self.stuck_at = math.inf

    def ask(self, request: ReadTerm | ClaimTerm | ReadLedger | Append, now: float) -> None:
        self._out.emit(request)
        (self._lease if isinstance(request, ReadTerm | ClaimTerm) else self._ledger).append(now)
        self.stuck_at = min(self.stuck_at, now + self._patience_s)

    def on_answer(self, answer: TermRead | LedgerRead | Synced, now: float) -> None:
        if asked := self._lease if isinstance(answer, TermRead) else self._ledger:
            # A ledger that takes this long to read would otherwise unseat every seed in turn.
            self._patience_s = max(self._patience_s, 2 * (now - asked.popleft()))
        oldest = min((each[0] for each in (self._lease, self._ledger) if each), default=math.inf)
        self.stuck_at = oldest + self._patience_s
