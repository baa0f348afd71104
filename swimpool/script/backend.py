"""What a pool does in the script and in a call alike: it captures calls, and submits them."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from swimpool.capture.calls import Block, Function
from swimpool.capture.capturer import has_pool
from swimpool.capture.pickling.parts import Handle
from swimpool.script.futures import PoolFuture
from swimpool.script.mapping import Mapping
from swimpool.script.options import Options
from swimpool.script.routing import Account, Routing
from swimpool.script.stages import Recipe, Stage, withdraw_stages
from swimpool.stealing.resources import Needs

T = TypeVar("T")


class Capturing(Protocol):
    pool: object  # tells this pool from the script's others

    def function(
        self, fn: Callable[..., Any], version: object = None, *, gets_pool: bool = False
    ) -> Function: ...

    def call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], version: object
    ) -> tuple[Function, Block]: ...

    def put(self, value: object) -> Handle: ...


class Backend:
    def __init__(self, session: Routing, account: Account, capturer: Capturing, width: int) -> None:
        self.session = session
        self._account = account
        self._capturer = capturer
        self.width = width  # into how many pieces a library should cut its work
        self.identity = capturer.pool
        self.put = capturer.put

    def submit(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> Future[T]:
        self.session.check(self._account)
        future: PoolFuture[T] = self._future(options)
        needs = options.needs_of(args, kwargs)
        try:
            function, block = self._capturer.call(fn, args, kwargs, options.version)
        except Exception as error:
            future.fail(error)
        else:
            if options.has_duration and function.outlives_elements:
                needs = options.without_duration().needs_of(args, kwargs)
            # With errors="return", a future does not tell a failure from a value.
            if not (options.return_errors or block.futures):
                known = self.session.future_for(function.name, block, needs, future)
                if known is not future:
                    return known
            block.by_reference = options.by_reference and self.session.sends_references
            self._send(future, function, block, needs)
        return future

    def submitter(self, fn: Callable[[Any], T], options: Options) -> Callable[[Any], Future[T]]:
        """Captures `fn` now, for calls of one argument that are submitted later."""
        function = self._capturer.function(fn, options.version)

        def submit(item: Any) -> Future[T]:
            future: PoolFuture[T] = self._future(options)
            try:
                block = function.one((item,), {})
            except Exception as error:
                future.fail(error)
            else:
                self._send(future, function, block, options.needs)
            return future

        return submit

    def map(
        self,
        fn: Callable[..., T],
        iterables: Sequence[Iterable[Any]],
        options: Options,
        buffer_calls: int | None,
        deadline: float | None,
        owner: object,
    ) -> Iterator[T]:
        self.session.check(self._account)
        if not iterables:
            return iter(())
        gets_pool = has_pool(map(_first_item, iterables))
        function = self._capturer.function(fn, options.version, gets_pool=gets_pool)
        if options.has_duration and function.outlives_elements:
            options = options.without_duration()
        mapping = Mapping(self.session, self._account, function, iterables, options, buffer_calls)
        return mapping.results(deadline, owner)

    def cancel_unstarted(self) -> None:
        session, account = self.session, self._account
        for sink in (staged := list(account.stages)):
            withdraw_stages(account, sink)
        with session.cancelling:
            calls = session.calls_of(account)
            for sink, stages in list(account.stages.items()):
                calls += ((span, sink) for stage in list(stages) for span in stage.spans)
            calls = [call for call in calls if not _is_running(call[1])]
            session.cancel([span for span, _ in calls], wait=True)
        for sink in (*staged, *(sink for _, sink in calls)):
            if isinstance(sink, PoolFuture):
                sink.finish_cancelling()

    def _future(self, options: Options) -> PoolFuture[Any]:
        return PoolFuture(self.session, self._account, options.return_errors)

    def _send(
        self, future: PoolFuture[Any], function: Function, block: Block, needs: Needs | None
    ) -> None:
        session, account, name = self.session, self._account, function.name
        future.name, future.definitions = name, function.definitions
        if session.directory:  # an earlier launch may have left this call's result by reference
            future.recipe = Recipe(name, block, needs)
        if block.futures:
            future.spans = Stage(session, account, Recipe(name, block, needs), future, 0).begin()
        else:
            future.spans = session.submit(account, name, block, needs, future, 0)


def _is_running(sink: object) -> bool:
    return isinstance(sink, PoolFuture) and sink.running()


def _first_item(iterable: Iterable[Any]) -> object:
    """None, unless it can be had without using it up."""
    if isinstance(iterable, itertools.repeat) and operator.length_hint(iterable, -1) < 0:
        return next(iterable)
    return iterable[0] if type(iterable) in (list, tuple) and iterable else None  # type: ignore[index]
