"""A stage: one call that is sent once the futures among its arguments have their values.

It is sent again if the body of one of those values turns out to be lost, or that of its own result.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from swimpool.capture.calls import Block, call_keys
from swimpool.capture.errors import pack_error, unpack_error
from swimpool.capture.futures import Input, with_inputs
from swimpool.capture.results import Failure
from swimpool.script.results import Cause, LazyResult, Sink, Verdict
from swimpool.script.routing import Account, Routing
from swimpool.stealing.ledger.entries import Job, Span, Voided
from swimpool.stealing.resources import NO_NEEDS, Needs, host_key
from swimpool.store.bodies import LostBody

MAX_PREFERRED_HOSTS = 2


class _Turns(threading.local):
    def __init__(self) -> None:
        self.waiting: deque[Callable[[], None]] = deque()
        self.is_busy = False


_turns = _Turns()


class Recipe(NamedTuple):
    name: str
    block: Block
    needs: Needs | None


class Source(Protocol):
    """A future among the arguments."""

    position: int

    def when_done(self, action: Callable[[], None]) -> None: ...

    def as_input(self, session: Routing) -> "Input | Cause | Source":
        """Another source takes its place if its result is being computed again."""

    def renew(self, lost: LostBody) -> bool:
        """Has its result computed again, if that is the one that is lost."""


class Stage:
    def __init__(
        self,
        session: Routing,
        account: Account,
        recipe: Recipe,
        sink: Sink,
        at: int,
        voided: tuple[Job, Voided] | None = None,
    ) -> None:
        """`voided` is the call's earlier job, if that has a result that must not count."""
        self._session, self._account, self._recipe = session, account, recipe
        self._sink, self._at, self._voided = sink, at, voided
        self._lock = threading.RLock()
        self._inputs: dict[int, Input] = {}
        self._position = 0  # of its latest input
        self._is_waiting = self._is_over = False
        self.spans: list[Span] = []  # once it is sent

    def begin(self) -> list[Span]:
        self._session.reserve(self._account)
        self._account.stages.setdefault(self._sink, {})[self] = None
        self._wait()
        return self.spans

    def withdraw(self) -> None:
        """Its sink is told, unless it has been sent already."""
        with self._lock:
            if self._is_waiting:
                self._is_waiting = False
                self.withdrawn(self._at, 1)

    # As the sink of its own call.

    def arrived(self, at: int, arrival: LazyResult, start: int, stop: int) -> None:
        if not (arrival.has_raised and self._tries_again(arrival, start)):
            self._end(partial(self._sink.arrived, at, arrival, start, stop))

    def started(self) -> None:
        self._sink.started()

    def withdrawn(self, at: int, count: int) -> None:
        self._end(partial(self._sink.withdrawn, at, count))

    def broke(self, error: BaseException) -> None:
        self._end(partial(self._sink.broke, error))

    def _wait(self) -> None:
        self._inputs, self._is_waiting = {}, True
        self.spans.clear()
        for number, source in enumerate(futures := self._recipe.block.futures):
            source.when_done(partial(_in_turn, partial(self._take, number, source)))
        if not futures and (cause := self._send()):
            self._fail(cause)

    def _take(self, number: int, source: Source) -> None:
        if not self._is_waiting:
            return
        try:
            found = source.as_input(self._session)
        except Exception as error:
            found = Cause(error, "")
        if not isinstance(found, Input | Cause):
            found.when_done(partial(_in_turn, partial(self._take, number, found)))
            return
        with self._lock:
            if not self._is_waiting:
                return
            self._position = max(self._position, source.position)
            if isinstance(found, Input):
                self._inputs[number] = found
                if len(self._inputs) < len(self._recipe.block.futures):
                    return
            self._is_waiting = False
            cause = found if isinstance(found, Cause) else self._send()
        if cause:
            self._fail(cause)

    def _send(self) -> Cause | None:
        (name, block, needs), session = self._recipe, self._session
        inputs = [self._inputs[number] for number in range(len(self._inputs))]
        self._is_waiting, self._inputs, account = False, {}, Account(is_whole_pool=False)
        try:
            block = with_inputs(block, inputs) if inputs else block
            job, voided = self._voided or (None, None)
            if voided:
                session.void(voided)
            if job and call_keys(job.inputs) == call_keys(block.inputs):
                self.spans += session.submit_again(account, job, block, self, self._at)
            else:
                self.spans += session.submit(
                    account, name, block, _near(needs, inputs), self, self._at
                )
        except Exception as error:
            return Cause(error, "")
        session.stages_sent += 1
        return None

    def _tries_again(self, arrival: LazyResult, index: int) -> bool:
        (failure,), _ = arrival.take(index, index + 1)
        error = failure.error if isinstance(failure, Failure) else None
        if not isinstance(error, LostBody):
            return False
        if not any(source.renew(error) for source in self._recipe.block.futures):
            return False
        self._voided = arrival.job, arrival.voided()
        self._wait()
        return True

    def _fail(self, cause: Cause) -> None:
        error = _consequence(cause, self._recipe.name) if cause.call else cause.error
        verdict = Verdict(error, self._position, cause)
        self._end(partial(self._sink.arrived, self._at, verdict, 0, 1))

    def _end(self, tell_sink: Callable[[], None]) -> None:
        with self._lock:
            if self._is_over:
                return
            self._is_over = True
        stages = self._account.stages.get(self._sink, {})
        stages.pop(self, None)
        if not stages:
            self._account.stages.pop(self._sink, None)
        try:
            tell_sink()
        finally:
            self._session.release(self._account)


def withdraw_stages(account: Account, sink: Sink) -> None:
    """Those of the sink's calls that still wait for their inputs."""
    for stage in list(account.stages.get(sink, ())):
        stage.withdraw()


@contextlib.contextmanager
def stages_moving() -> Iterator[None]:
    """For a wait, which may be that of a callback inside a stage's turn."""
    was_busy, _turns.is_busy = _turns.is_busy, False
    try:
        _take_turns()
        yield
    finally:
        _turns.is_busy = was_busy


def _in_turn(action: Callable[[], None]) -> None:
    """A failure may run down a chain of thousands of stages, which must not be a recursion."""
    _turns.waiting.append(action)
    if not _turns.is_busy:
        _take_turns()


def _take_turns() -> None:
    _turns.is_busy = True
    try:
        while _turns.waiting:
            _turns.waiting.popleft()()
    finally:
        _turns.is_busy = False


def _consequence(cause: Cause, name: str) -> BaseException:
    """A copy of the exception, so that each failed call has its own note."""
    why = f"{name} was not called, since it needs {cause.call}, which"
    if isinstance(cause.error, CancelledError):
        return CancelledError(f"{why} was cancelled")
    error = unpack_error(pack_error(cause.error, ""))
    BaseException.__setattr__(error, "__cause__", cause.error.__cause__)
    notes = [*getattr(error, "__notes__", ()), f"swimpool: {why} has failed with this error"]
    BaseException.__setattr__(error, "__notes__", notes)
    return error


def _near(needs: Needs | None, inputs: list[Input]) -> Needs | None:
    """By default, the call prefers the hosts that have made most of its input."""
    sizes: dict[str, int] = {}
    for reference in (each.reference for each in inputs if each.reference):
        sizes[host_key(reference.host)] = sizes.get(host_key(reference.host), 0) + reference.size
    if not sizes or (needs and needs.hosts):
        return needs
    hosts = sorted(sizes, key=lambda host: -sizes[host])[:MAX_PREFERRED_HOSTS]
    return replace(needs or NO_NEEDS, hosts=tuple(hosts))
