"""The future of one call, and waiting for several in an order that a replay repeats."""

import contextlib
import heapq
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Generic, Self, TypeVar

from swimpool import process
from swimpool.capture.results import Failure
from swimpool.script import arguments
from swimpool.script.results import LazyResult
from swimpool.script.session import Session
from swimpool.stealing.ledger.entries import Span

T = TypeVar("T")


class PoolFuture(Future[T]):
    """Only the peer knows whether the call has started, so `cancel` asks it."""

    def __init__(self, session: Session, return_errors: bool) -> None:
        super().__init__()
        self._return_errors = return_errors
        self._session = session
        self._started = False
        self._withdrawn: list[None] | None = None  # its item goes to whoever tells the waiters
        self.spans: list[Span] = []
        self.position = 0  # of its result in the ledger

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(None if timeout is None else arguments.wait_s(timeout, "result"))
        finally:
            del self  # or the traceback of the call's exception would make a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(arguments.wait_s(timeout, "exception"))

    def running(self) -> bool:
        return self._started and not self.done()

    def cancel(self) -> bool:
        with self._session.cancelling:
            if self._withdrawn is None and not self._started and not self.done():
                self._session.cancel(self.spans, wait=True)
                self._started = self._withdrawn is None
        return self.finish_cancelling()

    def finish_cancelling(self) -> bool:
        if self._withdrawn is None:
            return False
        try:
            return super().cancel()
        finally:
            with contextlib.suppress(IndexError):
                self._withdrawn.pop()
                self.set_running_or_notify_cancel()

    def arrived(self, at: int, arrival: LazyResult, start: int, stop: int) -> None:
        self.position = arrival.position
        try:
            (value,), failed = arrival.take(start, stop)
        except BaseException as error:  # unpickling runs the user's code
            value, failed = Failure(error), True
        if failed and isinstance(value, Failure):
            self.fail(value.error)
        else:
            _complete(self.set_result, value)

    def fail(self, error: Any) -> None:
        """Completes the future with an exception of the call itself, and not of the pool."""
        _complete(self.set_result if self._return_errors else self.set_exception, error)

    def started(self) -> None:
        self._started = True

    def withdrawn(self, at: int, count: int) -> None:
        self._withdrawn = [None]

    def broke(self, error: BaseException) -> None:
        _complete(self.set_exception, error)


def cancel_all(futures: Iterable[Future[Any]]) -> None:
    """Cancels futures of one pool in one request, so that none starts in the meantime."""
    waiting = [f for f in futures if isinstance(f, PoolFuture) and not (f.running() or f.done())]
    if waiting:
        session = waiting[0]._session
        with session.cancelling:
            session.cancel([span for future in waiting for span in future.spans], wait=True)
        for future in waiting:
            future.finish_cancelling()


def position_of(future: Future[Any]) -> int:
    """Where its result stands in the ledger."""
    return future.position if isinstance(future, PoolFuture) else 0


def _complete(setter: Callable[[T], None], value: T) -> None:
    """A callback that calls `sys.exit` must not end the thread that all other futures need."""
    try:
        setter(value)
    except BaseException:
        process.say(f"ignored while completing a future:\n{traceback.format_exc().rstrip()}")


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
        if self._added:
            self._added = False
            self._catch_up()  # a replay gets known results in the order of asking
        with self._changed:
            left_s = None if self._deadline is None else self._deadline - time.monotonic()
            if not self._changed.wait_for(lambda: self._done or not self._unyielded, left_s):
                raise TimeoutError(f"{len(self._unyielded)} futures unfinished")
            if not self._done:
                raise StopIteration
            future = heapq.heappop(self._done)[2]
            self._unyielded.remove(future)
            return future

    def _on_done(self, future: Future[Any], number: int) -> None:
        with self._changed:
            heapq.heappush(self._done, (position_of(future), number, future))
            self._changed.notify_all()
