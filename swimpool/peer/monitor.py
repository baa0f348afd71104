"""Looks each second for what no event announces: stopped processes and overdue calls."""

import os
import time
from collections.abc import Callable

import trio

from swimpool.ipc.script_messages import Overdue
from swimpool.peer.suspension import StopDetector
from swimpool.peer.workers import Workers
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.peer import Peer
from swimpool.stealing.seed.overdue import OverdueCalls
from swimpool.text import counted, one_line, overdue_line

LOOK_EVERY_S = 1.0
WAKE_WITHIN_S = 0.1
REMIND_AFTER_S = (120.0, 3600.0)  # of an overdue call, at first and at last


class Monitor:
    def __init__(
        self, peer: Peer, shared: bool, say: Callable[[str], None], tell: Callable[[Overdue], None]
    ) -> None:
        """`tell` sends a message to the script."""
        self._peer = peer
        self._shared = shared
        self._say = say
        self._tell = tell
        self._script = StopDetector(os.getppid())
        self._told: tuple[Span, ...] = ()
        self._remind_at, self._pause_s = 0.0, REMIND_AFTER_S[0]
        self.overdue = OverdueCalls()

    async def run(self, workers: Workers) -> None:
        while True:
            await trio.sleep(LOOK_EVERY_S)
            # Nobody could take over from the script of a private run, so its calls go on.
            if self._shared and self._script.look():
                self._wait_for_script()
            workers.look_for_stops()
            self._look_for_overdue(trio.current_time())

    def _wait_for_script(self) -> None:
        """Holds up the event loop. To the other peers and to the core, that is a suspension."""
        self._say(
            f"the script (process {self._script.pid}) is stopped by a signal or a debugger. Until "
            "it goes on, this element counts as suspended, and others take over its work."
        )
        while self._script.look():
            time.sleep(WAKE_WITHIN_S)

    def _look_for_overdue(self, now: float) -> None:
        overdue = self.overdue
        overdue.look(self._peer.succession.seed, now)
        if not overdue.count:
            self._remind_at, self._pause_s = 0.0, REMIND_AFTER_S[0]
        elif self._told and now >= self._remind_at:  # the script has had time to describe them
            self._say(self._reminder())
            self._remind_at = now + self._pause_s
            self._pause_s = min(2 * self._pause_s, REMIND_AFTER_S[1])
        if (spans := tuple(overdue.oldest)) != self._told:
            self._told = spans
            self._tell(Overdue(spans))

    def _reminder(self) -> str:
        line = f"overdue: {overdue_line(next(iter(self.overdue.oldest.values())))}"
        if more := self.overdue.count - 1:
            line += f"; and {counted(more, 'more call')}"
        if self._peer.membership.live:
            return one_line(f"{line}. If it is stuck, end that element: it will run elsewhere.")
        return one_line(f"{line}. It is left to run, unless it has a timeout.")
