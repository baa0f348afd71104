"""Keeps a worker alive after a warning signal, while its call can still save.

A peer waits only for workers that catch the signal. So a worker catches it only during such a call.
"""

import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from swimpool import process, process_tree
from swimpool.ipc.worker_messages import WARNED

ALONE_S = 2.0  # if its peer has not heard of the signal by then, it was meant for the worker alone
LOOK_EVERY_S = 0.02
SPREAD_S = 0.1  # a scheduler may signal a call's programs a moment before its worker


class Grace:
    def __init__(self, cells: memoryview, on_warning: Callable[[], None]) -> None:
        self._cells = cells
        self._on_warning = on_warning
        self._caught: list[int] = []
        self._signal = 0
        self._signalled_at = 0.0
        self._began_unix_s = time.time()
        self._ended_programs = _ended_programs()

    @property
    def signal(self) -> int:
        """The warning, or 0. The call's own handler may have had it, so the peer tells too."""
        return self._signal or self._cells[WARNED]

    def begin(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in process.EVICTION_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, self._handle)
                    signal.siginterrupt(number, False)
                    self._caught.append(number)

    def end(self) -> None:
        while self._caught:
            if signal.getsignal(number := self._caught.pop()) == self._handle:
                signal.signal(number, signal.SIG_DFL)

    def die_if_alone(self) -> None:
        """Any thread may call it."""
        if self._signal and not self._cells[WARNED] and self._is_overdue():
            os._exit(128 + self._signal)

    def has_run_programs(self) -> bool:
        """Whether the call has had a child process since it was last asked."""
        before, self._ended_programs = self._ended_programs, _ended_programs()
        return before != self._ended_programs or process_tree.has_children()

    def has_hit_programs(self) -> bool:
        """After a warning: whether it may have cut short a program whose output the call uses."""
        is_hit = process_tree.has_children() and process_tree.is_hit_by(self.signal)
        return is_hit or self._ended_programs != _ended_programs()

    def comes_soon(self) -> bool:
        time.sleep(SPREAD_S)
        return bool(self.signal)

    def wait_for_programs(self) -> None:
        """A shell may have died of the signal, and left behind a program that is saving."""
        while process_tree.has_orphans(self.signal, self._began_unix_s):
            time.sleep(LOOK_EVERY_S)
        process_tree.kill_descendants()

    def die(self) -> NoReturn:
        """Not before the peer knows of the signal, so that it takes the death for no crash."""
        while not self._cells[WARNED] and not self._is_overdue():
            time.sleep(LOOK_EVERY_S)
        process.flush_streams()
        os._exit(128 + self.signal)

    def _is_overdue(self) -> bool:
        return time.monotonic() > self._signalled_at + ALONE_S

    def _handle(self, number: int, _: object) -> None:
        self._signal, self._signalled_at = number, time.monotonic()
        self._on_warning()


def _ended_programs() -> int:
    """A number that rises whenever a child process has been waited for."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
