"""Lets the peer tell which call has printed what it reads from a worker's pipe.

Nothing is added to the stream, since a call may point its stdout at a file of its own. Instead the
worker lets the peer empty the pipe before it goes on. That takes a system call, which is too much
after each of a million quick calls. So within a range of those it is done only for a while after
something was printed; otherwise the peer knows only that one of several calls has printed.
"""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from swimpool import process
from swimpool.ipc.worker_messages import REACHED, READS, SETTLED, unread_bytes

WATCHED_CALLS = 1_000  # at the start, and after each print
MAX_WAITS = 20_000  # after so many, no further quick calls are watched
PAUSE_S = 2e-5, 1e-2  # at first, and at last


class PrintFence:
    def __init__(self, cells: memoryview) -> None:
        self._cells = cells
        self._pipe = os.dup(1)
        self._reads = self._waits = 0
        self._watched = WATCHED_CALLS

    def between(self, items: Sequence[Any]) -> Iterable[Any]:
        """The same items, with a `settle` after those that are watched."""
        return self._watch(iter(items)) if self._watched and len(items) > 1 else items

    def settle(self) -> None:
        """Returns when the peer has read all that the calls so far have printed."""
        cells = self._cells
        process.flush_streams()
        if "ctypes" in sys.modules:  # as it is beside any scientific library
            _flush_c_stdout()()
        if unread_bytes(self._pipe):
            self._wait()
        cells[SETTLED] = cells[REACHED]
        if self._reads != cells[READS] and self._waits < MAX_WAITS:
            self._reads, self._watched = cells[READS], WATCHED_CALLS
        elif self._watched:
            self._watched -= 1

    def _watch(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            yield item
            self.settle()
            if not self._watched:
                break
        yield from items

    def _wait(self) -> None:
        """A child that a call has left behind may never let the pipe be empty."""
        enough, (pause_s, longest_s) = self._cells[READS] + 2, PAUSE_S
        self._waits += 1
        while unread_bytes(self._pipe) and self._cells[READS] < enough:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, longest_s)


@cache
def _flush_c_stdout() -> Any:
    """C buffers what it prints to a pipe until it has several KiB."""
    import ctypes

    libc = ctypes.CDLL(None)
    try:
        return partial(libc.fflush, ctypes.c_void_p.in_dll(libc, "stdout"))
    except ValueError:  # this C library has another name for it
        return lambda: None
