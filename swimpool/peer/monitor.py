"""Looks each second for stopped processes, and reminds the log of overdue calls."""

import math
import os
import time
from collections.abc import Callable

import trio

from swimpool.peer.suspension import StopDetector
from swimpool.peer.workers import Workers
from swimpool.stealing.protocol.client import Overdue
from swimpool.stealing.protocol.summary import Summary
from swimpool.stealing.settings import RECOVERY
from swimpool.text import counted, one_line, overdue_line

LOOK_EVERY_S = 1.0
WAKE_WITHIN_S = 0.1
REMIND_AFTER_S = (120.0, 3600.0)  # of an overdue call, at first and at last


class Monitor:
    def __init__(
        self, summarize: Callable[[], Summary | None], shared: bool, say: Callable[[str], None]
    ) -> None:
        self._summarize = summarize
        self._shared = shared
        self._say = say
        self._script = StopDetector(os.getppid())
        self._remind_at, self._pause_s = math.inf, REMIND_AFTER_S[0]

    def on_overdue(self, overdue: Overdue) -> None:
        if not overdue.calls:
            self._remind_at, self._pause_s = math.inf, REMIND_AFTER_S[0]
        elif self._remind_at == math.inf:  # the seed's next look has the script's descriptions
            self._remind_at = trio.current_time() + 1.5 * RECOVERY.overdue_every_s

    async def run(self, workers: Workers) -> None:
        while True:
            await trio.sleep(LOOK_EVERY_S)
            # Nobody could take over from the script of a private run, so its calls go on.
            if self._shared and self._script.look():
                self._wait_for_script()
            workers.look_for_stops()
            summary = self._summarize() if trio.current_time() >= self._remind_at else None
            if summary and summary.overdue:
                self._remind(summary)

    def _wait_for_script(self) -> None:
        """Holds up the event loop. To the other peers and to the core, that is a suspension."""
        self._say(
            f"the script (process {self._script.pid}) is stopped by a signal or a debugger. Until "
            "it goes on, this element counts as suspended, and others take over its work."
        )
        while self._script.look():
            time.sleep(WAKE_WITHIN_S)

    def _remind(self, summary: Summary) -> None:
        self._remind_at = trio.current_time() + self._pause_s
        self._pause_s = min(2 * self._pause_s, REMIND_AFTER_S[1])
        line = f"overdue: {overdue_line(summary.overdue[0])}"
        if more := summary.overdue_calls - 1:
            line += f"; and {counted(more, 'more call')}"
        if len(summary.peers) > 1:
            self._say(one_line(f"{line}. If it is stuck, end that element: it will run elsewhere."))
        else:
            self._say(one_line(f"{line}. It is left to run, unless it has a timeout."))
