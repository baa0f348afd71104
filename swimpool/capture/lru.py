"""A table that forgets what was used least recently."""

from _thread import allocate_lock
from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    """Bounded by count and by size, but the newest entry stays, however large it is."""

    def __init__(self, max_entries: int, max_bytes: int = 0) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = allocate_lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, size_bytes: int = 0) -> None:
        with self._lock:
            dropped = [self._entries.pop(key, (None, 0))]  # their finalizers run after the lock
            self._entries[key] = value, size_bytes
            self._bytes += size_bytes - dropped[0][1]
            while len(self._entries) > 1 and (
                len(self._entries) > self._max_entries or self._bytes > self._max_bytes
            ):
                dropped.append(self._entries.popitem(last=False)[1])
                self._bytes -= dropped[-1][1]

    def discard(self, key: K) -> None:
        with self._lock:
            dropped = self._entries.pop(key, (None, 0))
            self._bytes -= dropped[1]

    def values(self) -> list[V]:
        with self._lock:
            return [value for value, _ in self._entries.values()]
