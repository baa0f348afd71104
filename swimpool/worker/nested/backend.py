"""The backend of the script's pool inside one call."""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from swimpool import notices
from swimpool.capture.children import ChildCapturer
from swimpool.script.as_completed import AsCompleted
from swimpool.script.backend import Backend
from swimpool.script.futures import PoolFuture
from swimpool.script.options import Options
from swimpool.script.routing import Account
from swimpool.stealing.ledger.entries import Recorded, Remembered, Span
from swimpool.worker.nested.session import CallSession, Link

if TYPE_CHECKING:
    from swimpool.script.replay.once import Once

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
        self._once: tuple[int, Once] | None = None  # and the step that it is for
        self._in_once: list[int] = []  # threads whose doings a next attempt will skip
        self._futures = 0, 0  # the call's step, and how many it has made in that

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        once, thread = self._once_of_step(), threading.get_ident()
        self._in_once.append(thread)
        try:
            return once.call(fn, args, kwargs, b"")
        finally:
            self._in_once.remove(thread)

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
        if threading.get_ident() in self._in_once:
            return AsCompleted(futures, timeout, self.catch_up)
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
        if threading.get_ident() not in self._in_once:
            step, (last_step, count) = self._link.step(), self._futures
            self._futures = step, count + 1 if step == last_step else 1
            future.mark = repr(self._futures).encode()
        return future

    @functools.cached_property
    def _remembered_by_step(self) -> dict[bytes, list[Recorded]]:
        by_prefix: dict[bytes, list[Recorded]] = {}
        for name, value in self._remembered.items():
            step, colon, key = name.partition(b":")
            by_prefix.setdefault(step + colon, []).append(Recorded(key, value, lasting=True))
        return by_prefix

    def _once_of_step(self) -> "Once":
        """Each step has values of its own, since the next attempt may begin at any."""
        from swimpool.script.replay.once import Once
        from swimpool.script.replay.recorded_values import RecordedValues

        def record(entry: Recorded) -> None:
            if not self.remember(prefix + entry.key, entry.value):
                raise ValueError(
                    f"pool.once can keep {MAX_REMEMBERED_BYTES >> 20} MiB for one call, and this "
                    "is too much. Keep one seed or a path instead, or make it a call of its own."
                )

        if self._once is None or self._once[0] != self._link.step():
            prefix = b"step %d:" % (step := self._link.step())
            known = self._remembered_by_step.get(prefix, [])
            self._once = step, Once(RecordedValues(known, record), lambda *c: self._key_of(c))
        return self._once[1]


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
            if mark is None and not self._backend.remember(key, future.mark):
                notices.warn(
                    f"a call has used up its {MAX_REMEMBERED_BYTES >> 20} MiB for pool.once and "
                    "the order of pool.as_completed, so a next attempt may see another order. "
                    "Split the call."
                )
        return future
