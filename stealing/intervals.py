"""Sets and maps of call indices, kept as half-open intervals."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Generic, TypeAlias, TypeVar

Interval: TypeAlias = tuple[int, int]
V = TypeVar("V")


class IntervalSet:
    __slots__ = ("_edges",)

    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        self._edges: list[int] = []  # start, stop, start, stop...; strictly rising
        for start, stop in intervals:
            self.add(start, stop)

    def __iter__(self) -> Iterator[Interval]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __len__(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def __contains__(self, index: int) -> bool:
        return bisect_right(self._edges, index) % 2 == 1

    def __repr__(self) -> str:
        return f"IntervalSet({list(self)})"

    def add(self, start: int, stop: int) -> None:
        self._paint(start, stop, 0)

    def remove(self, start: int, stop: int) -> None:
        self._paint(start, stop, 1)

    def within(self, start: int, stop: int) -> list[Interval]:
        """The parts of [start, stop) that are in the set."""
        return self._select(start, stop, 1)

    def gaps(self, start: int, stop: int) -> list[Interval]:
        """The parts of [start, stop) that are not in the set."""
        return self._select(start, stop, 0)

    def _paint(self, start: int, stop: int, parity: int) -> None:
        if start < stop:
            edges = self._edges
            low, high = bisect_left(edges, start), bisect_right(edges, stop)
            if low % 2 == parity:
                edges[low:high] = (start, stop) if high % 2 == parity else (start,)
            else:
                edges[low:high] = (stop,) if high % 2 == parity else ()

    def _select(self, start: int, stop: int, parity: int) -> list[Interval]:
        if start >= stop:
            return []
        edges = self._edges
        low, high = bisect_right(edges, start), bisect_left(edges, stop)
        if low == high:
            return [(start, stop)] if low % 2 == parity else []
        cuts = [start, *edges[low:high], stop][low % 2 != parity :]
        return list(zip(cuts[::2], cuts[1::2], strict=False))


class IntervalMap(Generic[V]):
    __slots__ = ("_pieces",)

    def __init__(self) -> None:
        self._pieces: list[tuple[int, int, V]] = []

    def __iter__(self) -> Iterator[tuple[int, int, V]]:
        return iter(self._pieces[:])

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def within(self, start: int, stop: int) -> list[tuple[int, int, V]]:
        low, high = self._touching(start, stop)
        return [(max(a, start), min(b, stop), value) for a, b, value in self._pieces[low:high]]

    def gaps(self, start: int, stop: int) -> list[Interval]:
        found = []
        for a, b, _ in self.within(start, stop):
            if start < a:
                found.append((start, a))
            start = b
        if start < stop:
            found.append((start, stop))
        return found

    def set(self, start: int, stop: int, value: V) -> None:
        self.remove(start, stop)
        self._pieces.insert(bisect_left(self._pieces, (start,)), (start, stop, value))

    def remove(self, start: int, stop: int) -> list[tuple[int, int, V]]:
        """Returns what was there."""
        pieces = self._pieces
        low, high = self._touching(start, stop)
        taken, ends = pieces[low:high], []
        if taken:
            first, last = taken[0], taken[-1]
            if first[0] < start:
                ends.append((first[0], start, first[2]))
                taken[0] = start, first[1], first[2]
            if last[1] > stop:
                ends.append((stop, last[1], last[2]))
                taken[-1] = taken[-1][0], stop, last[2]
            pieces[low:high] = ends
        return taken

    def _touching(self, start: int, stop: int) -> Interval:
        low = bisect_left(self._pieces, (start,))
        if low and self._pieces[low - 1][1] > start:
            low -= 1
        return low, bisect_left(self._pieces, (stop,), low)
