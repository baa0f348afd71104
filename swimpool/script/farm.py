"""The backend that farms a pool's calls out, by a session of its own or the shared run's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from os import environ
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from swimpool import notices, process
from swimpool.capture.capturer import Capturer
from swimpool.capture.state.history import history
from swimpool.discovery.allowance import allowance
from swimpool.discovery.schedulers import detect
from swimpool.ipc.script_messages import Configure
from swimpool.script.channel import Channel
from swimpool.script.futures import PoolFuture
from swimpool.script.mapping import Mapping
from swimpool.script.options import Options
from swimpool.script.outputs import private_output
from swimpool.script.peer_process import PeerProcess
from swimpool.script.pools import private_accounts, wait_for_calls
from swimpool.script.progress import show_progress
from swimpool.script.session import Account, Session
from swimpool.settings import Settings
from swimpool.stealing.claims import Launch

if TYPE_CHECKING:
    from swimpool.script.shared_session import SharedSession

QUIET_WAIT_S = 2.0  # after an error, a longer wait for the other calls gets a message
SHARED_WIDTH = 1024  # not the farm's size: every seed must cut the work in the same way

T = TypeVar("T")


class Farm:
    def __init__(
        self,
        source: "SharedSession | PeerProcess",
        settings: Settings,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
    ) -> None:
        self._account = Account()
        self._shared = shared = None if isinstance(source, PeerProcess) else source
        self._capturer = Capturer(
            initializer, initargs, *((shared.code, shared.launch) if shared else ())
        )
        self._session: Session
        self.width = SHARED_WIDTH  # into how many pieces a library should cut its work
        if not isinstance(source, PeerProcess):
            self._session = source
            source.admit(self._account)
        else:
            if element := detect(
                environ
            ):  # other ranks cannot take its calls, so it keeps all GPUs
                element = replace(element, local_rank=0, local_ranks=1)
            launch, has = Launch("", True, "", (), ()), allowance(element, environ, notices.warn)
            self.width = max(2, settings.workers or has.cpus)  # with 1, joblib bypasses the pool
            self._session = Session(Channel(source))
            self._session.channel.send(Configure(launch, settings.workers, has, None))
            self._session.start()
            private_accounts[self._session] = self._account
            show_progress(self._session.tally, settings.progress, in_batch=element is not None)

    def submit(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> Future[T]:
        self._session.check(self._account)
        future: PoolFuture[T] = PoolFuture(self._session, options.return_errors)
        needs = options.needs_of(args, kwargs)
        try:
            name, block = self._capturer.call(fn, args, kwargs, options.version)
        except Exception as error:
            future.fail(error)
        else:
            future.spans = self._session.submit(self._account, name, block, needs, future, 0)
        return future

    def map(
        self,
        fn: Callable[..., T],
        iterables: Sequence[Iterable[Any]],
        options: Options,
        buffer_calls: int | None,
        deadline: float | None,
        owner: object,
    ) -> Iterator[T]:
        self._session.check(self._account)
        if not iterables:
            return iter(())
        function = self._capturer.function(fn, options.version)
        mapping = Mapping(self._session, self._account, function, iterables, options, buffer_calls)
        return mapping.results(deadline, owner)

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        return self._shared.memory.once(fn, args, kwargs) if self._shared else fn(*args, **kwargs)

    def for_launch(self, key: bytes, compute: Callable[[], T]) -> T:
        """Like `once`, but a new launch computes it anew."""
        return self._shared.memory.for_launch(key, compute) if self._shared else compute()

    def fail(self, reason: str) -> None:
        """Makes the run count as failed when the script exits."""
        if self._shared:
            self._shared.failure = reason

    def put(self, value: object) -> Any:
        return self._capturer.put(value)

    def output(self, name: PurePath) -> Path:
        return self._shared.mode.output(str(name)) if self._shared else private_output(name)

    def catch_up(self) -> None:
        self._session.catch_up()

    def close(self) -> None:
        if not self._session.forked:
            self._session.close(self._account)

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        session, account = self._session, self._account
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
            wait_for_calls(session, account)

    def leave(self, error: BaseException | None) -> None:
        """The end of a `with` block."""
        if self._session.forked:
            return
        self.close()
        if isinstance(error, KeyboardInterrupt):
            self._session.interrupt()
            return
        if isinstance(error, SystemExit) and self._shared:
            self._shared.exit_code = error.code
        try:
            if error is not None and not self._session.wait(self._account, QUIET_WAIT_S):
                process.say(
                    f"{type(error).__name__} is raised once the pool's other calls have ended "
                    f"({self._account.calls_out:,} left). pool.shutdown(cancel_futures=True) "
                    "drops those that have not started."
                )
        except KeyboardInterrupt:
            self._session.interrupt()
            raise
        self.shutdown(True, False)
