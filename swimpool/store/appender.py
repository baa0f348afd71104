"""Appends to a term file or a spill file. Each has one writer."""

from collections.abc import Callable, Sequence

from swimpool.store.files import Files
from swimpool.store.record_types import CODEC, Stored
from swimpool.store.records import frame_pieces
from swimpool.store.writes import Write


class Appender:
    def __init__(self, files: Files, path: str, size: int = 0) -> None:
        self._files = files
        self._path = path
        self._size = size

    def append(self, items: Sequence[Stored]) -> None:
        """Returns when they are synced, however long the disk takes to accept them."""
        self.begin(items)()

    def begin(self, items: Sequence[Stored]) -> Callable[[], None]:
        """Writes them, and returns what syncs them. Another thread may call that, once."""
        path, offset = self._path, self._size

        def write() -> Write:
            pieces = frame_pieces(map(CODEC.pieces, items), offset)
            return Write(path, pieces, offset, self._files.confirm)

        def sync() -> None:
            (unsynced.pop() if unsynced else write()).finish()  # a failed sync loses the data

        unsynced = [self._files.patiently("write", path, write)]
        self._size = unsynced[0].end
        return lambda: self._files.patiently("write", path, sync)
