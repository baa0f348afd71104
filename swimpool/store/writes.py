"""Writes at an offset. After a failure, the same write again overwrites what got through."""

import contextlib
import os
from collections.abc import Callable, Iterable

STEP_BYTES = 2 << 20  # after so many the disk is set to work, while the next are prepared


class Write:
    """Data that a file has taken, and the disk perhaps not yet."""

    def __init__(
        self,
        path: str,
        pieces: Iterable[bytes | memoryview],
        offset: int,
        confirm: Callable[[], None],
    ) -> None:
        """`confirm` raises if the path must not be written any more."""
        # Afresh, since a handle can go stale. It then hears of every failure to store this data.
        try:
            self._fd = os.open(path, os.O_WRONLY)
        except FileNotFoundError:
            confirm()
            self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self._start = self.end = offset
        try:
            confirm()  # after opening: whatever becomes of the path now, this is the right file
            for piece in pieces:
                self._add(memoryview(piece))
        except BaseException:
            os.close(self._fd)
            raise

    def finish(self, *, sync: bool = True) -> None:
        """Call it once."""
        try:
            if sync:
                os.fsync(self._fd)
                if self.end - self._start > STEP_BYTES // 2:
                    uncache(self._fd, self._start, self.end - self._start)
        finally:
            os.close(self._fd)

    def _add(self, left: memoryview) -> None:
        while left:
            written = os.pwrite(self._fd, left[:STEP_BYTES], self.end)
            left, self.end = left[written:], self.end + written
            if written == STEP_BYTES:
                uncache(self._fd, self._start, self.end - self._start)


def uncache(fd: int, offset: int, length: int) -> None:
    """Frees a file's pages, which count against the element's memory, or starts writing them."""
    with contextlib.suppress(AttributeError, OSError):
        os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)
