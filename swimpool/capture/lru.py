"""The cache that capture uses: cachetools's, with a lock and with a second bound."""

import operator
from _thread import RLock
from typing import Generic, TypeVar

from cachetools import Cache, LRUCache

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    """Bounded by count and by size, but the newest entry stays, however large it is."""

    def __init__(self, max_entries: int, max_bytes: int = 0) -> None:
        self._max_entries = max_entries
        self._cache: LRUCache[K, tuple[V, int]] = LRUCache(max_bytes, operator.itemgetter(1))
        self._lock = RLock()  # an evicted value's finalizer may come back here

    def __contains__(self, key: object) -> bool:
        return key in self._cache

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._cache[key][0] if key in self._cache else None

    def put(self, key: K, value: V, size_bytes: int = 0) -> None:
        with self._lock:
            self._cache.pop(key, None)
            self._cache[key] = value, min(size_bytes, int(self._cache.maxsize))
            if len(self._cache) > self._max_entries:
                self._cache.popitem()

    def discard(self, key: K) -> None:
        with self._lock:
            self._cache.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._cache.clear()

    def values(self) -> list[V]:
        """Listing them does not count as a use."""
        with self._lock:
            return [Cache.__getitem__(self._cache, key)[0] for key in self._cache]
