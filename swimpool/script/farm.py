"""A pool's backend: captures its calls, and submits them to a private or a shared session."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from swimpool import process
from swimpool.capture.capturer import Capturer
from swimpool.capture.state.history import history
from swimpool.script.futures import PoolFuture
from swimpool.script.mapping import Mapping
from swimpool.script.options import Options
from swimpool.script.session import Account, Session

if TYPE_CHECKING:
    from swimpool.launchers.joiners import Keywords
    from swimpool.script.client.fleet import Fleet

QUIET_WAIT_S = 2.0  # after an error, a longer wait for the other calls gets a message

T = TypeVar("T")


class Farm:
    def __init__(
        self,
        session: Session,
        account: Account,
        capturer: Capturer,
        width: int,
        fleet: "Fleet | None" = None,
    ) -> None:
        self.session = session
        self.fleet = fleet  # of a shared run
        self._account = account
        self._capturer = capturer
        self.width = width  # into how many pieces a library should cut its work
        self.put = capturer.put
        self.once = session.once
        self.output = session.output
        self.catch_up = session.catch_up

    def submit(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> Future[T]:
        self.session.check(self._account)
        future: PoolFuture[T] = PoolFuture(self.session, options.return_errors)
        needs = options.needs_of(args, kwargs)
        try:
            function, block = self._capturer.call(fn, args, kwargs, options.version)
        except Exception as error:
            future.fail(error)
        else:
            if options.has_duration and function.outlives_elements:
                needs = options.without_duration().needs_of(args, kwargs)
            if not options.return_errors:  # whose futures do not tell a failure from a value
                known = self.session.future_for(function.name, block, needs, future)
                if known is not future:
                    return known
            future.spans = self.session.submit(
                self._account, function.name, block, needs, future, 0
            )
        return future

    def submitter(self, fn: Callable[[Any], T], options: Options) -> Callable[[Any], Future[T]]:
        """Captures `fn` now, for calls of one argument that are submitted later."""
        function = self._capturer.function(fn, options.version)

        def submit(item: Any) -> Future[T]:
            future: PoolFuture[T] = PoolFuture(self.session, options.return_errors)
            try:
                block = function.one((item,), {})
            except Exception as error:
                future.fail(error)
            else:
                future.spans = self.session.submit(
                    self._account, function.name, block, options.needs, future, 0
                )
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
        function = self._capturer.function(fn, options.version)
        if options.has_duration and function.outlives_elements:
            options = options.without_duration()
        mapping = Mapping(self.session, self._account, function, iterables, options, buffer_calls)
        return mapping.results(deadline, owner)

    def launch(self, n: int | None, options: "Keywords") -> None:
        self.session.check(self._account)
        if self.fleet is None:
            raise RuntimeError(
                "a private pool can have no other peers. Make it with a folder for its run, as in "
                "swimpool.Pool(run='runs/sweep', work_here=False)."
            )
        self.fleet.launch(n, options)

    def table(self) -> dict[str, str]:
        from swimpool.script.client.table import table_of

        return table_of(self.session, self._account, self.fleet)

    def close(self) -> None:
        if not self.session.forked:
            self.session.close(self._account)

    def shutdown(self, wait: bool, cancel_futures: bool, *, after_error: bool = False) -> None:
        session, account = self.session, self._account
        if session.forked:
            return
        session.close(account)
        history.checker.check_unsure()
        if cancel_futures:
            with session.cancelling:
                calls = [
                    (span, sink)
                    for span, sink in session.calls_of(account)
                    if not (isinstance(sink, PoolFuture) and sink.running())
                ]
                session.cancel([span for span, _ in calls], wait=True)
            for _, sink in calls:
                if isinstance(sink, PoolFuture):
                    sink.finish_cancelling()
        if wait and not session.channel.in_callback:
            session.finish(account)
            if not after_error:
                session.after_shutdown(cancel_futures)

    def leave(self, error: BaseException | None, *, terminate: bool = False) -> None:
        """The end of a `with` block. It waits for the pool's calls, unless it is to `terminate`."""
        if self.session.forked:
            return
        self.close()
        if isinstance(error, KeyboardInterrupt):
            self.session.interrupt()
            return
        if isinstance(error, SystemExit):
            self.session.exit_code = error.code
        if terminate and self._account.calls_out:
            self.shutdown(False, True)
            self.session.give_up(self._account)
            return
        try:
            if error is not None and not self.session.wait(self._account, QUIET_WAIT_S):
                process.say(
                    f"{type(error).__name__} is raised once the pool's other calls have ended "
                    f"({self._account.calls_out:,} left). pool.shutdown(cancel_futures=True) "
                    "drops those that have not started."
                )
        except KeyboardInterrupt:
            self.session.interrupt()
            raise
        self.shutdown(True, False, after_error=error is not None)
