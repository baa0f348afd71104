"""The backend of the script's pool inside one call."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path, PurePath
from typing import Any, TypeVar, cast

from swimpool.capture.children import ChildCapturer
from swimpool.capture.pickling.values import dump_value, load_value
from swimpool.script.as_completed import AsCompleted
from swimpool.script.backend import Backend
from swimpool.script.futures import PoolFuture
from swimpool.script.options import Options
from swimpool.script.routing import Account
from swimpool.stealing.ledger.entries import Remembered, Span
from swimpool.worker.nested.session import CallSession, Link

MAX_REMEMBERED_BYTES = 16 << 20  # by one attempt at a call
RECORD_BYTES = 64

T = TypeVar("T")


class ChildFuture(PoolFuture[T]):
    """Nothing delivers its result unless somebody waits, so each way of waiting says so."""

    mark = b""  # names it in each attempt at its parent

    def __init__(self, session: CallSession, account: Account, return_errors: bool) -> None:
        super().__init__(session, account, return_errors)
        self._listen = session.listen
        self._waiters = _Waiters(session.listen)

    def result(self, timeout: float | None = None) -> T:
        self._session.serve(self._is_done, self._child, is_timed=timeout is not None)
        try:
            return super().result(timeout)
        finally:
            del self  # or the traceback of the call's exception would make a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._session.serve(self._is_done, self._child, is_timed=timeout is not None)
        return super().exception(timeout)

    def done(self) -> bool:
        if not (is_done := self._is_done()):
            self._listen()
        return is_done

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        super().add_done_callback(fn)
        self.done()

    def _is_done(self) -> bool:
        return Future.done(self)

    def _child(self) -> Span | None:
        return self.spans[0] if self.spans else None


class _Waiters(list[Any]):
    """`concurrent.futures.wait` and `as_completed` add to this list, and then sleep."""

    def __init__(self, listen: Callable[[], None]) -> None:
        self._listen = listen

    def append(self, waiter: object) -> None:
        super().append(waiter)
        self._listen()


class NestedBackend(Backend):
    session: CallSession

    def __init__(
        self,
        session: CallSession,
        link: Link,
        capturer: ChildCapturer,
        remembered: Mapping[bytes, bytes],
    ) -> None:
        super().__init__(session, Account(), capturer, 0)
        self._link = link
        self._key_of = capturer.key_of
        self._remembered = remembered
        self._room_bytes = MAX_REMEMBERED_BYTES
        self._futures = 0, 0  # the call's step, and how many it has made in that

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        key = self.session.name(b"once", self._key_of((fn, args, kwargs)))
        if key in self._remembered:
            return cast(T, load_value(self._remembered[key]))
        value = fn(*args, **kwargs)
        if not self.remember(key, dump_value(value)):
            raise ValueError(
                f"pool.once can keep {MAX_REMEMBERED_BYTES >> 20} MiB for one call, and this value "
                "is too much. Keep a seed or a path instead, or make it a call of its own."
            )
        return value

    def remember(self, key: bytes, value: bytes) -> bool:
        """Returns whether there was room."""
        if has_room := RECORD_BYTES + len(value) <= self._room_bytes:
            self._room_bytes -= RECORD_BYTES + len(value)
            self._link.send(Remembered(self.session.span, key, value))
            self._link.flush()
        return has_room

    def recall(self, key: bytes) -> bytes | None:
        return self._remembered.get(key)

    def as_completed(self, futures: Iterable[Future[T]], timeout: float | None) -> AsCompleted[T]:
        return _RememberedOrder(self, futures, timeout)

    def catch_up(self) -> None:
        pass

    def output(self, name: PurePath) -> Path:
        raise RuntimeError("pool.output works only in the script. Pass its path to the call.")

    def launch(self, n: int | None, options: object) -> None:
        raise RuntimeError("pool.launch works only in the script, and not inside a call")

    def table(self) -> dict[str, str]:
        return {"run": "inside a call"}

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        """It concerns only this call's children, and the pool stays open."""
        if cancel_futures:
            self.cancel_unstarted()
        if wait:
            self.session.serve(lambda: not self._account.calls_out, lambda: None, is_timed=False)
            self.session.wait(self._account)

    def leave(self, error: BaseException | None, *, terminate: bool = False) -> None:
        self.shutdown(not terminate and error is None, terminate)

    def _future(self, options: Options) -> PoolFuture[Any]:
        future: ChildFuture[Any] = ChildFuture(self.session, self._account, options.return_errors)
        step, (last_step, count) = self._link.step(), self._futures
        self._futures = step, count + 1 if step == last_step else 1
        future.mark = repr(self._futures).encode()
        return future


class _RememberedOrder(AsCompleted[T]):
    """A next attempt at the call gets the futures in the same order."""

    def __init__(
        self, backend: NestedBackend, futures: Iterable[Future[T]], timeout: float | None
    ) -> None:
        self._backend = backend
        self._by_mark: dict[bytes | None, Future[T]] = {}
        super().__init__(futures, timeout, backend.catch_up)

    def add(self, future: Future[T]) -> None:
        super().add(future)
        if isinstance(future, ChildFuture):
            self._by_mark[future.mark] = future

    def __next__(self) -> Future[T]:
        key = self._backend.session.name(b"as_completed")
        future = self._take(self._by_mark.get(mark := self._backend.recall(key)))
        if isinstance(future, ChildFuture):
            self._by_mark.pop(future.mark, None)
            if mark is None:
                self._backend.remember(key, future.mark)
        return future
