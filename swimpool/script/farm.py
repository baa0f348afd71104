"""The backend that farms a pool's calls out, by a session of its own or the shared run's."""

import atexit
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from os import environ
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from swimpool import process
from swimpool.capture.calls import Capturer
from swimpool.discovery.allowance import allowance
from swimpool.discovery.schedulers import detect
from swimpool.peer.protocol import Configure
from swimpool.script.channel import Channel
from swimpool.script.futures import PoolFuture
from swimpool.script.mapping import Mapping
from swimpool.script.options import Options
from swimpool.script.outputs import private_output
from swimpool.script.progress import show_progress
from swimpool.script.runs import RunArgument, find_shared_run, same_run
from swimpool.script.session import Account, Session
from swimpool.script.settings import Settings
from swimpool.stealing.terms import Launch

if TYPE_CHECKING:
    from swimpool.script.shared import SharedSession

QUIET_WAIT_S = 2.0  # after an error, a longer wait for the other calls gets a message
SHARED_WIDTH = 1024  # not the farm's size: every seed must cut the work in the same way

T = TypeVar("T")

# A session's threads keep it here until its peer has exited, even if its pool is collected.
_private: weakref.WeakKeyDictionary[Session, Account] = weakref.WeakKeyDictionary()
_shared: "SharedSession | None" = None


class Farm:
    def __init__(
        self,
        run: RunArgument,
        settings: Settings,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
    ) -> None:
        self._account = Account()
        self._shared = shared = _shared_session(run, settings)
        self._capturer = Capturer(initializer, initargs, shared.code if shared else None)
        self._session: Session
        self.width = SHARED_WIDTH  # into how many pieces a library should cut its work
        if shared:
            self._session = shared
            shared.admit(self._account)
        else:
            element = detect(environ)
            launch, has = Launch("", True, "", (), ()), allowance(element, environ)
            self.width = max(2, settings.workers or has.cpus)  # with 1, joblib bypasses the pool
            self._session = Session(Channel())
            self._session.start(Configure(launch, settings.workers, has, None))
            _private[self._session] = self._account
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
        return self._shared.site.output(str(name)) if self._shared else private_output(name)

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
            _wait(session, account)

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


def _wait(session: Session, account: Account) -> None:
    try:
        session.wait(account)
        session.join()
    except KeyboardInterrupt:
        session.interrupt()
        raise


def _shared_session(run: RunArgument, settings: Settings) -> "SharedSession | None":
    global _shared
    if _shared and not _shared.forked and run is not False:
        if not same_run(run, _shared.run.name):
            raise ValueError(
                f"this script is the seed of the run {_shared.run.name}, and cannot join "
                f"{run} too. Leave `run` out, or pass run=False for a private pool."
            )
        return _shared
    element = detect(environ)
    found = find_shared_run(run, element)
    if found is None:
        return None
    from swimpool.script.shared import SharedSession

    _shared = SharedSession(found, element, settings)
    show_progress(_shared.tally, settings.progress, in_batch=True)
    return _shared


@atexit.register
def _finish_private_pools() -> None:
    """As with the standard pools, the script does not end before the calls that it submitted."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session, account in list(_private.items()):
        if session.forked:
            continue
        session.close(account)
        if interrupted:
            session.interrupt()
        else:
            _wait(session, account)
