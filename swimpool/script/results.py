"""Results that have reached the script, and are unpickled only when they are wanted."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from swimpool.capture.results import Failure, unpack_values
from swimpool.errors import failure_of, keep_remark, remark_on
from swimpool.script.spool import Spool
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Job, Outcome, Place, Voided
from swimpool.store import bodies
from swimpool.store.directory import RunDirectory


class LazyResult:
    """One result of the ledger. Each of its calls is taken once."""

    __slots__ = (
        "_directory",
        "_failures",
        "_read",
        "_result",
        "_start",
        "_values",
        "job",
        "position",
    )

    def __init__(
        self,
        job: Job,
        accepted: Accepted,
        read: Callable[[Place], bytes],
        directory: RunDirectory | None = None,
    ) -> None:
        self.job = job
        self._directory = directory
        self._result: Any = accepted.result
        self._start = accepted.result.start
        place = accepted.result.place
        self._read: Callable[[], bytes] | None  # the body, if it is not in memory
        self._read = partial(read, place) if place else None
        self._values: list[Any] = []
        self._failures = False
        self.position = accepted.position
        if accepted.result.outcome is not Outcome.RETURNED:
            keep_remark(job, accepted)

    @property
    def has_raised(self) -> bool:
        return self._result is not None and self._result.outcome is Outcome.RAISED

    def reference(self) -> bodies.Reference | None:
        """Where its one value is, if that has stayed with its worker. Ask before `take`."""
        result = self._result
        if not (self._directory and result and result.outcome is Outcome.RETURNED):
            return None
        if self._read:  # `take` would read it in a moment
            result = self._result = replace(result, body=self._read())
            self._read = None
        return bodies.reference_in(result.body)

    def voided(self) -> Voided:
        voided: Voided = self._result.voided()
        return voided

    def body_bytes(self, start: int, stop: int) -> int:
        """The size of its body if [start, stop) is all its calls, and 0 if it is shared."""
        result = self._result
        return len(result.body) if result and (start, stop) == (result.start, result.stop) else 0

    def move_to(self, spool: Spool) -> bool:
        if read := spool.keep(self._result.body):
            self._read, self._result = read, replace(self._result, body=b"")
        return read is not None

    def take(self, start: int, stop: int) -> tuple[list[Any], bool]:
        """The values of these calls of the job, and whether any is a `Failure`."""
        if result := self._result:
            body = self._read() if self._read else result.body
            if result.outcome is not Outcome.RETURNED:
                calls, remark = range(start, stop), remark_on(self.job, result)
                return [
                    Failure(failure_of(self.job, i, result.outcome, body, remark)) for i in calls
                ], True
            if reference := bodies.reference_in(body):
                assert self._directory
                body = bodies.read(self._directory, reference)
            self._values, self._failures = unpack_values(body)
            self._result = self._read = None
        low, high = start - self._start, stop - self._start
        if high - low == len(self._values):
            values, self._values = self._values, []
        else:
            values = self._values[low:high]
            self._values[low:high] = [None] * (high - low)
        return values, self._failures


class Cause(NamedTuple):
    """The failure with which a chain of failed calls began."""

    error: BaseException
    call: str  # that had it, in words; none if that is the call at hand


class Verdict(LazyResult):
    """The failure of a call that was never sent."""

    __slots__ = ("cause",)

    def __init__(self, error: BaseException, position: int, cause: Cause) -> None:
        self.cause = cause
        self._result = self._directory = None
        self._values, self._failures, self._start = [Failure(error)], True, 0
        self.position = position


class Sink(Protocol):
    """Where results go. `at` counts the sink's own calls.

    The channel's threads call these. Only `arrived` and `broke` may run the user's code.
    """

    def arrived(self, at: int, arrival: LazyResult, start: int, stop: int) -> None: ...

    def started(self) -> None: ...

    def withdrawn(self, at: int, count: int) -> None: ...

    def broke(self, error: BaseException) -> None: ...
