"""`swimpool.multiprocessing.Pool`."""

import atexit
import enum
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Any, NoReturn, Self, TypeAlias, TypeVar

from swimpool.capture.results import Failure
from swimpool.multiprocessing.imap import IMapIterator
from swimpool.multiprocessing.results import AsyncResult, gather, outcome_of, unwrap
from swimpool.script import pool as executors
from swimpool.script.threads import start_like_caller

LOOK_EVERY_S = 0.05

T = TypeVar("T")
OnValue: TypeAlias = Callable[[Any], object] | None
OnError: TypeAlias = Callable[[BaseException], object] | None

State = enum.Enum("State", "RUNNING CLOSED TERMINATED")


class Pool:
    """Like `multiprocessing.Pool`, on this machine's cores or on every element of a job array.

    Args:
        processes: For each peer. By default, the CPUs that it may use.
        context: Ignored. Workers are never copies of the script's process.
        settings: Any other arguments of `swimpool.Pool`, such as `run`.

    `chunksize` is never needed, since chunks size themselves.

    Attributes:
        executor: The `swimpool.Pool` underneath, for its `once`, `output`, `put` and `launch`.
    """

    __module__ = "swimpool.multiprocessing"

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
        **settings: Any,
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError(f"processes must be at least 1, or None, not {processes!r}")
        if maxtasksperchild is not None and not (
            isinstance(maxtasksperchild, int) and maxtasksperchild > 0
        ):
            raise ValueError(f"maxtasksperchild must be above 0, or None, not {maxtasksperchild!r}")
        self.executor = executors.Pool(
            processes,
            initializer=initializer,
            initargs=initargs,
            max_tasks_per_child=maxtasksperchild,
            **settings,
        )
        self.size = self.executor.size
        self._backend = self.executor._backend
        self.executor._options = replace(self.executor._options, by_reference=False)
        self._options = replace(self.executor._options, wrap_errors=True)
        self._phase = State.RUNNING
        self._calling_back = threading.RLock()  # callbacks run one at a time
        self._threads: dict[threading.Thread, IMapIterator[Any] | None] = {}  # that are at work
        atexit.unregister(_terminate_all)  # it is to run before the exit handlers of the run
        atexit.register(_terminate_all)
        _pools.add(self)

    def apply(
        self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> T:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: OnValue = None,
        error_callback: OnError = None,
    ) -> AsyncResult[T]:
        self._check_running()
        result: AsyncResult[T] = self._new_result(callback, error_callback)
        future = self.executor.submit(func, *args, **kwds)
        future.add_done_callback(lambda done: result._end(outcome_of(done)))
        return result

    def map(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = None
    ) -> list[T]:
        return unwrap(gather(self._map(func, iterable)))

    def starmap(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
    ) -> list[T]:
        return unwrap(gather(self._starmap(func, iterable)))

    def map_async(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: OnValue = None,
        error_callback: OnError = None,
    ) -> AsyncResult[list[T]]:
        return self._gather_later(self._map(func, iterable), callback, error_callback)

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: OnValue = None,
        error_callback: OnError = None,
    ) -> AsyncResult[list[T]]:
        return self._gather_later(self._starmap(func, iterable), callback, error_callback)

    def imap(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1
    ) -> IMapIterator[T]:
        return self._imap(func, iterable, chunksize, ordered=True)

    def imap_unordered(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1
    ) -> IMapIterator[T]:
        """Yields results as they come, in an order that a new seed repeats."""
        return self._imap(func, iterable, chunksize, ordered=False)

    def close(self) -> None:
        if self._phase is State.RUNNING:
            self._phase = State.CLOSED

    def terminate(self) -> None:
        """Drops the calls that have not ended. In a shared run, those that have started go on."""
        self._terminate(None)

    def join(self) -> None:
        if self._phase is State.RUNNING:
            raise ValueError("Pool is still running. Call close() or terminate() before join().")
        if self._phase is State.CLOSED:
            for thread in self._let_threads_end():
                thread.join()
            self.executor.shutdown()
            self._phase = State.TERMINATED

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._terminate(error)

    def __reduce__(self) -> NoReturn:
        self.executor.__reduce__()

    def _check_running(self) -> None:
        if self._phase is not State.RUNNING:
            raise ValueError("Pool not running: it was closed or terminated. Make a new one.")

    def _map(self, func: Callable[..., T], iterable: Iterable[Any]) -> Iterator[T | Failure]:
        self._check_running()
        items = iterable if hasattr(iterable, "__len__") else list(iterable)
        return self._backend.map(func, [items], self._options, None, None, self)

    def _starmap(
        self, func: Callable[..., T], iterable: Iterable[Iterable[Any]]
    ) -> Iterator[T | Failure]:
        """Rows of one length are one map, so that `func` keeps its name and its arguments."""
        self._check_running()
        maps: list[Iterable[T | Failure]] = []
        for width, rows in itertools.groupby([tuple(row) for row in iterable], len):
            if width:
                columns = list(zip(*rows, strict=True))
                maps.append(self._backend.map(func, columns, self._options, None, None, self))
            else:
                maps.append(map(outcome_of, [self.executor.submit(func) for _ in rows]))
        return itertools.chain.from_iterable(maps)

    def _imap(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int, *, ordered: bool
    ) -> IMapIterator[T]:
        self._check_running()
        if chunksize < 1:
            raise ValueError(f"chunksize must be at least 1, not {chunksize!r}")
        submit: Callable[[Any], Future[T]] = self._backend.submitter(func, self.executor._options)
        results: IMapIterator[T] = IMapIterator(self, ordered, self._backend.catch_up)
        self._start(partial(results._feed, submit, iterable, chunksize), results)
        return results

    def _gather_later(
        self, outcomes: Iterator[T | Failure], callback: OnValue, error_callback: OnError
    ) -> AsyncResult[list[T]]:
        result: AsyncResult[list[T]] = self._new_result(callback, error_callback)
        self._start(lambda: result._end(gather(outcomes)), None)
        return result

    def _new_result(self, callback: OnValue, error_callback: OnError) -> AsyncResult[Any]:
        def on_end(outcome: object) -> None:
            # The callback that holds the lock may be in `terminate`, which waits for this thread.
            while not self._calling_back.acquire(timeout=LOOK_EVERY_S):
                if self._phase is State.TERMINATED:
                    return
            try:
                if self._phase is State.TERMINATED:
                    return
                if isinstance(outcome, Failure):
                    if error_callback:
                        error_callback(outcome.error)
                elif callback:
                    callback(outcome)
            finally:
                self._calling_back.release()

        return AsyncResult(self, on_end)

    def _start(self, work: Callable[[], None], feeds: IMapIterator[Any] | None) -> None:
        listed = threading.Event()

        def run() -> None:
            listed.wait()
            try:
                work()
            finally:
                del self._threads[threading.current_thread()]

        self._threads[start_like_caller("multiprocessing", run)] = feeds
        listed.set()

    def _let_threads_end(self) -> list[threading.Thread]:
        threads = self._threads.copy()
        for feeds in filter(None, threads.values()):
            feeds._read_on()
        return list(threads)

    def _terminate(self, error: BaseException | None) -> None:
        if self._phase is not State.TERMINATED:
            self._phase = State.TERMINATED
            self._backend.leave(error, terminate=True)
            self._let_threads_end()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def _terminate_all() -> None:
    """As with multiprocessing, a script that ends does not wait for what it has not joined."""
    for pool in list(_pools):
        pool._terminate(getattr(sys, "last_value", None))
