"""What `apply_async` and `map_async` return."""

import multiprocessing.pool
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from swimpool.capture.errors import RemoteTraceback
from swimpool.capture.results import Failure

T = TypeVar("T")


class AsyncResult(Generic[T]):
    def __init__(self, pool: object, on_end: Callable[[Any], None]) -> None:
        self._pool: object = pool  # which must outlive its calls
        self._on_end = on_end
        self._ended = threading.Event()
        self._outcome: T | Failure

    def ready(self) -> bool:
        return self._ended.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return not isinstance(self._outcome, Failure)

    def wait(self, timeout: float | None = None) -> None:
        self._ended.wait(timeout)

    def get(self, timeout: float | None = None) -> T:
        if not self._ended.wait(timeout):
            raise multiprocessing.TimeoutError(f"there is no result after {timeout} s")
        return unwrap(self._outcome)

    def _end(self, outcome: T | Failure) -> None:
        """The callback has returned by the time that anybody sees the result."""
        self._outcome = outcome
        try:
            self._on_end(outcome)
        finally:
            self._pool = None
            self._ended.set()


def outcome_of(future: Future[T]) -> T | Failure:
    try:
        return future.result()
    except BaseException as error:
        return _failure(error)


def gather(outcomes: Iterable[T | Failure]) -> list[T] | Failure:
    """All the values, or the first failure. Either comes only when every call has ended."""
    values: list[T] = []
    failure: Failure | None = None
    try:
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                failure = failure or _failure(outcome.error)
            else:
                values.append(outcome)
    except Exception as error:  # of the pool
        return Failure(error)
    return failure or values


def unwrap(outcome: T | Failure) -> T:
    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome


def _failure(error: BaseException) -> Failure:
    """Ported code looks for the worker's traceback in `error.__cause__.tb`."""
    if isinstance(error, multiprocessing.AuthenticationError):
        error.add_note("swimpool: a Manager's objects cannot reach the workers. Return values.")
    if isinstance(cause := error.__cause__, RemoteTraceback):
        theirs: Any = multiprocessing.pool
        BaseException.__setattr__(error, "__cause__", theirs.RemoteTraceback(str(cause)))
    return Failure(error)
