"""The recorded starts of one job's calls, each kept until all of its calls have a result."""

from collections.abc import Iterator
from itertools import chain

from swimpool.stealing.intervals import IntervalSet
from swimpool.stealing.ledger.entries import Started


class Starts:
    def __init__(self, done: IntervalSet) -> None:
        self._done = done
        # Each start is filed under its first unfinished call, so a result touches only a few.
        self._by_call: dict[int, list[Started]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_call)

    def __iter__(self) -> Iterator[Started]:
        return chain.from_iterable(self._by_call.values())

    def add(self, started: Started) -> bool:
        """Returns whether it was news."""
        call = self._awaited(started)
        if call is None or started in self._by_call.get(call, ()):
            return False
        self._by_call.setdefault(call, []).append(started)
        return True

    def discard(self, started: Started) -> None:
        call = self._awaited(started)
        if call is not None and started in self._by_call.get(call, ()):
            self._by_call[call].remove(started)
            if not self._by_call[call]:
                del self._by_call[call]

    def on_done(self, calls: range) -> None:
        candidates = calls if len(calls) < len(self._by_call) else list(self._by_call)
        for call in candidates:
            if call in calls:
                for started in self._by_call.pop(call, ()):
                    self.add(started)

    def _awaited(self, started: Started) -> int | None:
        undone = self._done.gaps(started.span.start, started.span.stop)
        return undone[0][0] if undone else None
