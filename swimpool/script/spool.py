"""Where the results of a `map` wait when many arrive before their turn."""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import partial

FILE_BYTES = 1 << 30  # a file's room is given back when the last result in it has been read
MAX_FILES = 64
WRITE_BYTES = 64 << 10  # larger writes take huge pages, which a virtual machine is slow to supply


class _File:
    """It has no name, so nothing is left of it however the script ends."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd).atexit = False
        self.size_bytes = 0

    def add(self, body: bytes) -> Callable[[], bytes] | None:
        offset = self.size_bytes
        for at in range(0, len(body), WRITE_BYTES):
            piece = memoryview(body)[at : at + WRITE_BYTES]
            if os.pwrite(self._fd, piece, offset + at) < len(piece):
                return None
        self.size_bytes += len(body)
        return partial(self._read, len(body), offset)

    def _read(self, length: int, offset: int) -> bytes:
        return os.pread(self._fd, length, offset)


class Spool:
    def __init__(self) -> None:
        self._files: weakref.WeakSet[_File] = weakref.WeakSet()

    def keep(self, body: bytes) -> Callable[[], bytes] | None:
        """Returns what reads the body again, or None if there is no room for it."""
        file = next((file for file in self._files if file.size_bytes < FILE_BYTES), None)
        try:
            if file is None and len(self._files) < MAX_FILES:
                self._files.add(file := _File())
            return file.add(body) if file else None
        except OSError:
            return None
