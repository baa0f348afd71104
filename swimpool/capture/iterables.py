"""The input of a `map`, read no further than asked."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from swimpool.capture.bundle import Row
from swimpool.capture.inputs import MAX_PLAIN_CHARS, are_plain
from swimpool.capture.pickling.steps import NUMBERS, array_type, is_numpy_number

MIN_PLAIN_RUN = 64  # fewer plain calls than this are not worth a block of their own

_SEQUENCES = (list, tuple, range)
_INERT = frozenset(
    {*_SEQUENCES, set, frozenset, dict, str, bytes, itertools.repeat, itertools.product}
    | {type({}.keys()), type({}.values()), type({}.items())}
    | {type(iter([])), type(iter(())), type(iter(range(0)))}
)

Freeze = Callable[[tuple[Any, ...]], Row]


class SequenceFeed:
    """Reads calls from lists, tuples, ranges and arrays, which can be sliced."""

    def __init__(self, sequences: Sequence[Any], freeze: Freeze) -> None:
        self._sequences = sequences
        self._freeze = freeze
        self._position = 0

    def peek(self, limit: int) -> tuple[int, Sequence[Any] | None]:
        """How many calls are at hand, and their columns, unless these are known not to be plain."""
        columns = [each[self._position : self._position + limit] for each in self._sequences]
        calls = min(map(len, columns))
        return calls, [column if len(column) == calls else column[:calls] for column in columns]

    def skip(self, calls: int) -> None:
        self._position += calls

    def take(self) -> Row | None:
        try:
            args = tuple([each[self._position] for each in self._sequences])
        except IndexError:
            return None
        self._position += 1
        return self._freeze(args)


class IteratorFeed:
    """Reads any iterables. A mutable item is pickled at once, since a generator may change it."""

    def __init__(
        self, iterables: Sequence[Iterable[Any]], freeze: Freeze, forget: Callable[[], None]
    ) -> None:
        self._inert = all(map(_is_inert, iterables))
        self._calls: Iterator[tuple[Any, ...]] = zip(*iterables, strict=False)
        self._freeze = freeze
        self._forget = forget
        self._waiting: list[tuple[Any, ...]] = []
        self._frozen: Row | None = None  # the call after the waiting ones, already pickled
        self._constant_types = set(NUMBERS)

    def peek(self, limit: int) -> tuple[int, Sequence[Any] | None]:
        if self._frozen is None and len(self._waiting) < limit:
            self._read(limit - len(self._waiting))
        calls = self._waiting[:limit]
        if self._frozen is not None and len(calls) < min(limit, MIN_PLAIN_RUN):
            return len(calls) + 1, None
        return len(calls), list(zip(*calls, strict=True))

    def skip(self, calls: int) -> None:
        del self._waiting[:calls]

    def take(self) -> Row | None:
        if self._waiting:
            return self._freeze(self._waiting.pop(0))
        row, self._frozen = self._frozen, None
        if row is None and (args := next(self._calls, None)) is not None:
            return self._freeze_now(args)
        return row

    def _read(self, count: int) -> None:
        calls = itertools.islice(self._calls, count)
        if self._inert:
            self._waiting += calls
            return
        constant_types, keep = self._constant_types, self._waiting.append
        for args in calls:
            for value in args:
                if type(value) not in constant_types and not self._is_constant(value):
                    self._frozen = self._freeze_now(args)
                    return
            keep(args)

    def _is_constant(self, value: Any) -> bool:
        kind = type(value)
        if kind is str or kind is bytes:
            return len(value) <= MAX_PLAIN_CHARS
        if kind is tuple:
            return are_plain((value,))
        if is_numpy_number(kind):
            self._constant_types.add(kind)
        return kind in self._constant_types

    def _freeze_now(self, args: tuple[Any, ...]) -> Row:
        if not self._inert:
            self._forget()
        return self._freeze(args)


def feed(
    iterables: Sequence[Iterable[Any]], freeze: Freeze, forget: Callable[[], None]
) -> SequenceFeed | IteratorFeed:
    if iterables and all(map(_is_sequence, iterables)):
        return SequenceFeed(iterables, freeze)
    return IteratorFeed(iterables, freeze, forget)


def _is_sequence(iterable: Any) -> bool:
    return type(iterable) in _SEQUENCES or (type(iterable) is array_type() and iterable.ndim > 0)


def _is_inert(iterable: Any) -> bool:
    """Whether iterating over it runs none of the user's code."""
    if type(iterable) is zip:
        return all(map(_is_inert, iterable.__reduce__()[1]))
    return type(iterable) in _INERT or _is_sequence(iterable)
