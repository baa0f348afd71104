"""Times a peer's requests to the run directory.

A peer whose disk is stuck can make nothing safe and end nothing, so it must not lead.
"""

import math
from collections import deque
from typing import TypeAlias

from swimpool.stealing.protocol.effects import Append, CheckResults, ClaimTerm, ReadLedger, ReadTerm
from swimpool.stealing.protocol.events import Checked, LedgerRead, Synced, TermRead
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.settings import ELECTION

Request: TypeAlias = ReadTerm | ClaimTerm | ReadLedger | Append | CheckResults
Answer: TypeAlias = TermRead | LedgerRead | Synced | Checked


class DiskWatchdog:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        # When each open request was made. The shell answers those of each kind in order.
        self._lease: deque[float] = deque()
        self._ledger: deque[float] = deque()
        self._checks: deque[float] = deque()
        self._patience_s = ELECTION.disk_patience_s
        self.stuck_at = math.inf

    def ask(self, request: Request, now: float) -> None:
        self._out.emit(request)
        self._open_like(request).append(now)
        self.stuck_at = min(self.stuck_at, now + self._patience_s)

    def on_answer(self, answer: Answer, now: float) -> None:
        if asked := self._open_like(answer):
            # A ledger that takes this long to read would otherwise unseat every seed in turn.
            self._patience_s = max(self._patience_s, 2 * (now - asked.popleft()))
        firsts = (each[0] for each in (self._lease, self._ledger, self._checks) if each)
        self.stuck_at = min(firsts, default=math.inf) + self._patience_s

    def _open_like(self, message: Request | Answer) -> deque[float]:
        if isinstance(message, ReadTerm | ClaimTerm | TermRead):
            return self._lease
        return self._checks if isinstance(message, CheckResults | Checked) else self._ledger
