"""The future of one call."""

import contextlib
import traceback
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from swimpool import process
from swimpool.capture import stored
from swimpool.capture.describing import describe_call
from swimpool.capture.futures import Input
from swimpool.capture.pickling.steps import SCOPE, Portable, Reduction
from swimpool.capture.results import Failure
from swimpool.script import arguments
from swimpool.script.light_condition import LightCondition
from swimpool.script.results import Cause, LazyResult, Verdict
from swimpool.script.routing import Account, Routing
from swimpool.script.stages import Recipe, Stage, withdraw_stages
from swimpool.script.stored_result import StoredResult
from swimpool.stealing.ledger.entries import Span
from swimpool.store.bodies import LostBody, Reference

T = TypeVar("T")
_UNREAD: Any = object()


class PoolFuture(Future[T], Portable):
    """Only the peer knows whether the call has started, so `cancel` asks it.

    Among the arguments of another call, it stands for its value.
    """

    # Most futures never need these.
    recipe: Recipe | None = None  # kept if its result may have to be computed again
    definitions: tuple[object, ...] = ()  # see `Function.definitions`
    _lost: tuple[Reference, ...] = ()  # earlier results of the same call
    _stored: "StoredResult[PoolFuture[T]] | None" = None
    _cause: Cause | None = None
    _input: "Callable[[], Input | None] | None" = None  # while calls that need it are waiting
    _is_awaited = False  # by such a call
    _result: T

    def __init__(self, session: Routing, account: Account, return_errors: bool) -> None:
        super().__init__()
        self._condition = LightCondition()  # type: ignore[assignment]
        self._return_errors = return_errors
        self._session = session
        self._account = account
        self._started = False
        self._withdrawn: list[None] | None = None  # its item goes to whoever tells the waiters
        self.name = "a call"
        self.spans: list[Span] = []
        self.position = 0  # of its result in the ledger

    def result(self, timeout: float | None = None) -> T:
        try:
            value = super().result(None if timeout is None else arguments.wait_s(timeout, "result"))
            return self._read(self._stored, timeout) if self._stored else value
        finally:
            del self  # or the traceback of the call's exception would make a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(arguments.wait_s(timeout, "exception"))

    def running(self) -> bool:
        return self._started and not self.done()

    def cancel(self) -> bool:
        withdraw_stages(self._account, self)
        with self._session.cancelling:
            if self._withdrawn is None and not self._started and not Future.done(self):
                self._session.cancel(self.spans, wait=True)
                self._started = self._withdrawn is None
        return self.finish_cancelling()

    def abort(self) -> bool:
        withdraw_stages(self._account, self)
        with self._session.cancelling:
            if self._withdrawn is None:
                self._session.abort(self.spans)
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
        self.position, recipe, self.recipe = arrival.position, self.recipe, None
        try:
            if recipe and (reference := arrival.reference()):
                self.recipe = recipe
                self._stored = StoredResult(arrival, reference, self._lost, self._compute_again())
                value, failed = _UNREAD, False
            else:
                (value,), failed = arrival.take(start, stop)
        except BaseException as error:  # unpickling runs the user's code
            value, failed = Failure(error), True
        if failed and isinstance(value, Failure):
            if not isinstance(arrival, Verdict):
                self.name = describe_call(arrival.job.name, arrival.job.inputs, start)
            elif arrival.cause.call:
                self._cause = arrival.cause
            self.fail(value.error)
            return
        held = None  # the script may change the value as soon as it has it
        if self._is_awaited and not self._stored:
            with contextlib.suppress(Exception):  # each call that needs it will hear why
                held = self._input_of(value, self._session)
        _complete(self.set_result, value)
        del held

    def fail(self, error: Any) -> None:
        """Completes the future with an exception of the call itself, and not of the pool."""
        _complete(self.set_result if self._return_errors else self.set_exception, error)

    def started(self) -> None:
        self._started = True

    def withdrawn(self, at: int, count: int) -> None:
        self._withdrawn = [None]

    def broke(self, error: BaseException) -> None:
        _complete(self.set_exception, error)

    # As an argument.

    def when_done(self, action: Callable[[], None]) -> None:
        self._is_awaited = True
        Future.add_done_callback(self, lambda _: action())

    def as_input(self, session: Routing) -> "Input | Cause | PoolFuture[T]":
        if error := CancelledError() if self.cancelled() else Future.exception(self):
            return self._cause or Cause(error, self.name)
        if self._stored and self._stored.successor:
            return self._stored.successor
        if self._stored and session is self._session and session.sends_references:
            return Input.by_reference(self._stored.reference)
        return self._input_of(self.result(), session)

    def renew(self, lost: LostBody) -> bool:
        stored = self._stored
        while stored and not stored.renew(lost):
            stored = stored.successor._stored if stored.successor else None
        return stored is not None

    def _reduction(self, pickler: Any) -> Reduction:
        futures = pickler.catalog.futures
        if futures is None or pickler.for_script:
            raise TypeError(
                "a future stands for its value only among the arguments of submit or map, and not "
                "in a function's variable or in what a call returns. Use its result() there."
            )
        return stored.input_value, (SCOPE, futures.setdefault(self, len(futures)), self.definitions)

    def _input_of(self, value: object, session: Routing) -> Input:
        known = self._input() if self._input else None
        if known is None or (session.has_fingerprints and not known.key):
            known = Input.by_value(value, with_key=session.has_fingerprints)
            self._input = weakref.ref(known)
        return known

    # A result that has stayed with its worker.

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """How asyncio reads a future, from Python 3.15 on."""
        if self._stored:
            return True, False, self.result(), None
        return super()._get_snapshot()  # type: ignore[misc,no-any-return]

    def _read(self, found: "StoredResult[PoolFuture[T]]", timeout: float | None) -> T:
        with found.lock:
            if self._result is _UNREAD and not found.successor:
                try:
                    (self._result,), _ = found.arrival.take(0, 1)
                except LostBody as lost:
                    if not found.renew(lost) or self._session.in_callback:
                        raise
        if self._result is _UNREAD and found.successor:
            self._result = found.successor.result(timeout)
        if isinstance(self._result, Failure):
            error: Any = self._result.error
            if not self._return_errors:
                raise error
            self._result = error
        return self._result

    def _compute_again(self) -> "Callable[[StoredResult[PoolFuture[T]]], PoolFuture[T]]":
        """It holds no reference to this future, which would make a cycle."""
        kind, session, recipe, returns_errors = (
            type(self),
            self._session,
            self.recipe,
            self._return_errors,
        )
        assert recipe

        def compute(lost: StoredResult[PoolFuture[T]]) -> PoolFuture[T]:
            future = kind(session, account := Account(), returns_errors)
            future.name, future.recipe = recipe.name, recipe
            future._lost = (*lost.earlier, lost.reference)
            future.spans = Stage(
                session, account, recipe, future, 0, (lost.job, lost.voided)
            ).begin()
            return future

        return compute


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
