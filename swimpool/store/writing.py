"""Appends to a term file or a spill file. Each has one writer."""

from collections.abc import Iterable

from swimpool.discovery.files import Files
from swimpool.discovery.records import frame_pieces, write_at
from swimpool.store.stored import CODEC, Stored


class Appender:
    def __init__(self, files: Files, path: str, size: int = 0) -> None:
        self._files = files
        self._path = path
        self._size = size

    def append(self, items: Iterable[Stored]) -> None:
        """Returns when they are synced, however long the disk takes to accept them."""
        data = frame_pieces(map(CODEC.pieces, items), self._size)
        self._files.patiently("write", self._path, lambda: write_at(self._path, data, self._size))
        self._size += sum(map(len, data))
