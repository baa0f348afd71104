"""`map`: submits blocks of calls, and yields their results in order, with no future for each."""

import itertools
import queue
import time
from collections.abc import Iterable, Iterator, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

from swimpool import notices
from swimpool.capture.calls import Block, Function
from swimpool.capture.limits import BLOCK_CALLS
from swimpool.capture.results import Failure
from swimpool.script.options import Options
from swimpool.script.results import LazyResult
from swimpool.script.routing import Account, Routing
from swimpool.script.spool import Spool
from swimpool.script.stages import Recipe, Stage, withdraw_stages
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.resources import Needs
from swimpool.store.bodies import LostBody

REFILLS_PER_BUFFER = 8  # a buffer is topped up in this many steps, not call by call
LONG_INPUT_CALLS = 5_000_000  # an input of unknown length gets a warning after so many
LONG_INPUT_S = 10.0  # or after so long
WAITING_BYTES = 64 << 20  # of results in memory; any more wait in a temporary file


class Mapping:
    def __init__(
        self,
        session: Routing,
        account: Account,
        function: Function,
        iterables: Sequence[Iterable[Any]],
        options: Options,
        buffer_calls: int | None,
    ) -> None:
        self._session = session
        self._account = account
        self._name = function.name
        self._buffer_calls = buffer_calls
        self._submitted = self._yielded = 0
        self._spans: dict[int, list[Span]] = {}  # by the index after their block
        self._news: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._early: dict[int, Any] = {}
        self._spool = Spool()
        self._arrived_bytes = self._taken_bytes = 0  # each is counted by one thread
        self._return_errors, self._wrap_errors = options.return_errors, options.wrap_errors
        self._room = _Room(buffer_calls)
        self._blocks = _blocks(function, iterables, options, self._room)
        self._more = True
        self._may_be_endless = not buffer_calls and not any(isinstance(x, Sized) for x in iterables)
        self._began = time.monotonic()
        try:
            self._fill()
        except BaseException as error:
            self._abandon(isinstance(error, KeyboardInterrupt))
            raise

    @property
    def is_buffered(self) -> bool:
        return self._buffer_calls is not None

    def results(self, deadline: float | None, owner: object) -> Iterator[Any]:
        """`owner` is kept alive meanwhile: a pool that is collected shuts down."""
        step = max(1, (self._buffer_calls or 0) // REFILLS_PER_BUFFER)
        interrupted = False
        try:
            while self._yielded < self._submitted:
                values, failures = self._next_values(deadline)
                values.reverse()  # popped one by one, so that none is kept once it is yielded
                if failures or self._more:
                    while values:
                        if isinstance(values[-1], Failure) and not self._wrap_errors:
                            if not self._return_errors:
                                raise values.pop().error
                            values[-1] = values[-1].error
                        self._yielded += 1
                        if self._more and self._yielded % step == 0:
                            self._fill()
                        yield values.pop()
                else:
                    self._yielded += len(values)
                    while values:
                        yield values.pop()
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            self._abandon(interrupted)

    def arrived(self, at: int, arrival: LazyResult, start: int, stop: int) -> None:
        size, waiting = arrival.body_bytes(start, stop), self._arrived_bytes - self._taken_bytes
        if size and waiting > WAITING_BYTES and arrival.move_to(self._spool):
            size = 0
        self._arrived_bytes += size
        self._news.put((at, (arrival, start, stop, size)))

    def started(self) -> None:
        pass

    def withdrawn(self, at: int, count: int) -> None:
        self._news.put((at, CancelledError()))

    def broke(self, error: BaseException) -> None:
        self._news.put((-1, error))

    def _fill(self) -> None:
        while self._more:
            if self._buffer_calls is not None:
                self._room.calls = self._buffer_calls - (self._submitted - self._yielded)
                if self._room.calls <= 0:
                    return
            block, needs = next(self._blocks, (None, None))
            if block:
                session, account, at = self._session, self._account, self._submitted
                if block.futures:
                    recipe = Recipe(self._name, block, needs)
                    spans = Stage(session, account, recipe, self, at).begin()
                else:
                    spans = session.submit(account, self._name, block, needs, self, at)
                self._submitted += block.count
                self._spans[self._submitted] = spans
                if self._may_be_endless:
                    self._warn_if_long()
            else:
                self._more = False

    def _warn_if_long(self) -> None:
        if self._submitted >= LONG_INPUT_CALLS or time.monotonic() > self._began + LONG_INPUT_S:
            self._may_be_endless = False
            notices.warn(
                f"map({self._name}, ...) has read {self._submitted:,} calls and is still reading. "
                "It yields nothing until its input ends, and keeps every call and result until "
                "then. For input with no end, pass buffersize=1000, say.",
                about=f"long input: {self._name}",
            )

    def _next_values(self, deadline: float | None) -> tuple[list[Any], bool]:
        while self._spans and (first := next(iter(self._spans))) <= self._yielded:
            del self._spans[first]
        while self._yielded not in self._early:
            self._session.serve(self._has_news, self._next_call, is_timed=deadline is not None)
            try:
                left_s = None if deadline is None else max(0.0, deadline - time.monotonic())
                at, news = self._news.get(timeout=left_s)
            except queue.Empty:
                raise TimeoutError(
                    f"the timeout passed before call {self._yielded} of {self._name} had ended"
                ) from None
            if at < 0:
                raise news
            self._early[at] = news
        news = self._early.pop(self._yielded)
        if isinstance(news, BaseException):
            raise news
        arrival: LazyResult = news[0]
        self._taken_bytes += news[3]
        try:
            return arrival.take(news[1], news[2])
        except LostBody as lost:  # the result of a `submit` in an earlier launch
            self._session.void(arrival.voided())
            lost.add_note("Start the script again: it will be computed again.")
            raise

    def _has_news(self) -> bool:
        return not self._news.empty()

    def _next_call(self) -> Span | None:
        """The call whose result is due next. Only for a map in a call, where a block is a job."""
        stop, spans = next(iter(self._spans.items()))
        index = spans[0].stop - (stop - self._yielded) if spans else 0
        return Span(spans[0].job, index, index + 1) if spans else None

    def _abandon(self, interrupted: bool) -> None:
        withdraw_stages(self._account, self)
        spans = [span for spans in self._spans.values() for span in spans]
        self._session.abandon(self, spans, interrupted=interrupted)
        self._spans.clear()
        self._early.clear()
        self._blocks = iter(())  # a traceback may keep this mapping, but need not keep its inputs


class _Room:
    """How many calls the next block may hold. A method of the mapping would make a cycle."""

    def __init__(self, calls: int | None) -> None:
        self.calls = calls or BLOCK_CALLS

    def __call__(self) -> int:
        return self.calls


def _blocks(
    function: Function, iterables: Sequence[Iterable[Any]], options: Options, room: _Room
) -> Iterator[tuple[Block, Needs | None]]:
    if options.prefer is None:
        return zip(function.stream(iterables, room), itertools.repeat(options.needs))
    # Each call is a job of its own, since each may be wanted on another host.
    calls = zip(*iterables, strict=False)
    return ((function.one(args, {}), options.needs_of(args, {})) for args in calls)
