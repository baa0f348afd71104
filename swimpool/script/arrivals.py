"""Results that have reached the script, and are unpickled only when they are wanted."""

from collections.abc import Callable
from typing import Any, Protocol

from swimpool.capture.results import Failure, unpack_values
from swimpool.script.errors import failure_of
from swimpool.stealing.entries import Job, Outcome, Place
from swimpool.stealing.requests import Accepted


class Arrival:
    """One result of the ledger. Each of its calls is taken once."""

    __slots__ = ("_failures", "_job", "_read", "_result", "_start", "_values", "position")

    def __init__(self, job: Job, accepted: Accepted, read: Callable[[Place], bytes]) -> None:
        self._job = job
        self._result: Any = accepted.result
        self._start = accepted.result.start
        self._read = read
        self._values: list[Any] = []
        self._failures = False
        self.position = accepted.position

    def take(self, start: int, stop: int) -> tuple[list[Any], bool]:
        """The values of these calls of the job, and whether any is a `Failure`."""
        if result := self._result:
            body = self._read(result.place) if result.place else result.body
            if result.outcome is not Outcome.RETURNED:
                calls = range(start, stop)
                return [
                    Failure(failure_of(self._job, i, result.outcome, body)) for i in calls
                ], True
            self._values, self._failures = unpack_values(body)
            self._result = None
        low, high = start - self._start, stop - self._start
        if high - low == len(self._values):
            values, self._values = self._values, []
        else:
            values = self._values[low:high]
            self._values[low:high] = [None] * (high - low)
        return values, self._failures


class Sink(Protocol):
    """Where results go. `at` counts the sink's own calls.

    The channel's threads call these. Only `arrived` and `broke` may run the user's code.
    """

    def arrived(self, at: int, arrival: Arrival, start: int, stop: int) -> None: ...

    def started(self) -> None: ...

    def withdrawn(self, at: int, count: int) -> None: ...

    def broke(self, error: BaseException) -> None: ...
