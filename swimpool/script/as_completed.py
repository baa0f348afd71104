"""Waits for several futures, in an order that a replay repeats."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, Self, TypeVar

from swimpool.script import arguments
from swimpool.script.futures import position_of

T = TypeVar("T")


class AsCompleted(Generic[T]):
    """Yields futures in the order in which the ledger took their results."""

    def __init__(
        self, futures: Iterable[Future[T]], timeout: float | None, catch_up: Callable[[], None]
    ) -> None:
        self._deadline = arguments.deadline(timeout, "as_completed")
        self._catch_up = catch_up
        self._changed = threading.Condition()
        self._unyielded: set[Future[T]] = set()
        self._done: list[tuple[int, int, Future[T]]] = []
        self._ready: set[Future[T]] = set()  # those in `_done` that are not yet yielded
        self._numbers = itertools.count()
        self._added = False
        if not isinstance(futures, Iterable):
            raise TypeError(f"as_completed takes a list of futures, not {futures!r:.80}")
        for future in futures:
            self.add(future)

    def add(self, future: Future[T]) -> None:
        """Waits for this one too. It may be called during the iteration."""
        if not hasattr(future, "add_done_callback"):
            raise TypeError(
                f"as_completed takes the futures that submit returns, not {future!r:.80}. "
                "map yields results."
            )
        with self._changed:
            if future in self._unyielded:
                return
            self._unyielded.add(future)
            self._added = True
            number = next(self._numbers)
        future.add_done_callback(lambda done: self._on_done(done, number))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Future[T]:
        return self._take(None)

    def _take(self, wanted: Future[T] | None) -> Future[T]:
        """That one if it is still to be yielded, and otherwise the first."""
        if self._added:
            self._added = False
            self._catch_up()  # a replay gets known results in the order of asking
        with self._changed:
            left_s = None if self._deadline is None else self._deadline - time.monotonic()
            future = wanted if wanted in self._unyielded else None
            if not self._changed.wait_for(partial(self._need_not_wait, future), left_s):
                raise TimeoutError(f"{len(self._unyielded)} futures unfinished")
            if not self._ready:
                raise StopIteration
            while future is None or future not in self._ready:
                future = heapq.heappop(self._done)[2]
            self._ready.remove(future)
            self._unyielded.remove(future)
            return future

    def _need_not_wait(self, wanted: Future[T] | None) -> bool:
        return not self._unyielded or (wanted in self._ready if wanted else bool(self._ready))

    def _on_done(self, future: Future[Any], number: int) -> None:
        with self._changed:
            heapq.heappush(self._done, (position_of(future), number, future))
            self._ready.add(future)
            self._changed.notify_all()
