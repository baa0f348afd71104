"""Where the results of a `map` wait when many arrive before their turn."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial

from swimpool.store.writes import uncache

FILE_BYTES = 1 << 30  # a file's room is given back when the last result in it has been read
MAX_FILES = 64
UNCACHE_BYTES = 4 << 20


class _File:
    """It has no name, so nothing is left of it however the script ends."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd).atexit = False
        self.size_bytes = 0

    def add(self, body: bytes) -> Callable[[], bytes] | None:
        offset = self.size_bytes
        if os.pwrite(self._fd, body, offset) < len(body):
            return None
        self.size_bytes += len(body)
        # The first advice on a stretch only has it written, so this goes over all of it again.
        if offset // UNCACHE_BYTES != self.size_bytes // UNCACHE_BYTES:
            uncache(self._fd, 0, self.size_bytes)
        return partial(self._read, len(body), offset)

    def _read(self, length: int, offset: int) -> bytes:
        body = os.pread(self._fd, length, offset)
        if length >= UNCACHE_BYTES:
            uncache(self._fd, offset, length)
        return body


class Spool:
    def __init__(self) -> None:
        self._files: weakref.WeakSet[_File] = weakref.WeakSet()
        self._lock = threading.Lock()

    def keep(self, body: bytes) -> Callable[[], bytes] | None:
        """Returns what reads the body again, or None if there is no room for it."""
        with self._lock:
            file = next((file for file in self._files if file.size_bytes < FILE_BYTES), None)
            try:
                if file is None and len(self._files) < MAX_FILES:
                    self._files.add(file := _File())
                return file.add(body) if file else None
            except OSError:
                return None
