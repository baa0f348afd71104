"""`imap` and `imap_unordered`.

A thread reads the input, since that may be endless, or may wait for earlier results.

`imap_unordered` yields results in the order in which the ledger took them. For a replay to see the
same order, it must choose among the same calls. So the input is read up to a point that depends
only on how many results have been yielded, and nothing is yielded until that point is reached. That
wait is given up once the input has proved slow.
"""

import heapq
import itertools
import math
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, Self, TypeVar

from swimpool.multiprocessing.results import outcome_of, unwrap
from swimpool.script.futures import position_of

AHEAD_CALLS = 20_000  # that are submitted and not yet yielded
STEP_CALLS = 2_000  # more are submitted after every so many results
SLOW_INPUT_S = 1.0  # spent in the input, in all

T = TypeVar("T")


class IMapIterator(Generic[T]):
    def __init__(self, pool: object, ordered: bool, catch_up: Callable[[], None]) -> None:
        self._pool = pool  # which must outlive its calls
        self._ordered = ordered
        self._catch_up = catch_up
        self._changed = threading.Condition()
        self._done: list[tuple[int, int, Future[T]]] = []  # a heap, by position and index
        self._submitted = self._yielded = self._caught_up = 0
        self._has_reader = True
        self._has_ended = False  # the input
        self._error: BaseException | None = None  # that ended it
        self._input_s = 0.0
        self._in_input_since = math.inf

    def __iter__(self) -> Self:
        return self

    def next(self, timeout: float | None = None) -> T:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if not self._ordered:
            self._await_input(deadline)
        with self._changed:
            left_s = None if timeout is None else deadline - time.monotonic()
            if not self._changed.wait_for(lambda: self._has_next or self._is_over, left_s):
                raise multiprocessing.TimeoutError(f"there is no further result after {timeout} s")
            if self._is_over:
                error, self._error = self._error, None
                raise error or StopIteration
            future = heapq.heappop(self._done)[2]
            self._yielded += 1
            if self._yielded % STEP_CALLS == 0:
                self._changed.notify_all()
        return unwrap(outcome_of(future))

    __next__ = next

    def _feed(self, submit: Callable[[Any], Future[T]], iterable: Iterable[Any], step: int) -> None:
        """Runs in the thread."""
        try:
            for item in self._read(iter(iterable), step):
                future = submit(item)
                with self._changed:
                    self._submitted += 1
                    future.add_done_callback(partial(self._on_done, self._submitted - 1))
                    if self._is_full:
                        self._changed.notify_all()
                        self._changed.wait_for(lambda: not self._is_full)
        except BaseException as error:
            self._error = error
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _read_on(self) -> None:
        """The rest of the input is to be submitted, whether or not anybody takes the results."""
        with self._changed:
            self._has_reader = False
            self._changed.notify_all()

    def _read(self, items: Iterator[Any], step: int) -> Iterator[Any]:
        """As in multiprocessing, an error of the input takes the place of its whole chunk."""
        while True:
            began = self._in_input_since = time.monotonic()
            chunk = list(itertools.islice(items, step))
            self._in_input_since = math.inf
            self._input_s += time.monotonic() - began
            if not chunk:
                return
            yield from chunk

    def _await_input(self, deadline: float) -> None:
        with self._changed:
            while not (self._has_ended or self._is_full):
                now = time.monotonic()
                spent_s = self._input_s + max(0.0, now - self._in_input_since)
                if (left_s := min(SLOW_INPUT_S - spent_s, deadline - now)) <= 0:
                    return
                self._changed.wait(left_s)
            submitted = self._submitted
        if self._caught_up < submitted:
            self._caught_up = submitted
            self._catch_up()

    def _on_done(self, index: int, future: Future[T]) -> None:
        with self._changed:
            heapq.heappush(self._done, (0 if self._ordered else position_of(future), index, future))
            self._changed.notify_all()

    @property
    def _is_full(self) -> bool:
        most = self._yielded - self._yielded % STEP_CALLS + AHEAD_CALLS
        return self._has_reader and self._submitted >= most

    @property
    def _has_next(self) -> bool:
        return bool(self._done) and (not self._ordered or self._done[0][1] == self._yielded)

    @property
    def _is_over(self) -> bool:
        return self._has_ended and self._yielded == self._submitted
