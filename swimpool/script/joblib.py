"""`pool.joblib()`: joblib's calls become the pool's, one for one."""

import copy
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

from joblib import ParallelBackendBase, parallel_config
from joblib.parallel import FallbackToBackend

from swimpool.capture.describing import name_of
from swimpool.capture.pickling.steps import Unkeyed
from swimpool.discovery.allowance import worker_count
from swimpool.discovery.schedulers import detect
from swimpool.script.futures import cancel_all
from swimpool.script.threads import start_like_caller

Batch: TypeAlias = list[Future[Any]]


class JoblibBackend(ParallelBackendBase):  # type: ignore[misc]
    """What `parallel_config` holds. Each `Parallel` gets a `_Dispatcher` of its own from it."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(self, calls: Executor, width: int) -> None:
        super().__init__()
        self._calls = calls
        self._width = width

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs=0 has no meaning. Leave it out to use the whole pool.")
        return self._width if n_jobs is None or n_jobs < 0 else n_jobs

    def configure(self, n_jobs: int = 1, parallel: object = None, **_: object) -> int:
        calls: Any = self._calls
        if (threads := self.inner_max_num_threads) is not None:
            calls = calls.options(cpus=_cpus_for(threads))
        raise FallbackToBackend(_Dispatcher(calls, self._width))


def _cpus_for(threads: object) -> int:
    """The CPUs that give a call so many threads, but no more than this peer has."""
    if not isinstance(threads, Integral) or threads < 1:
        raise ValueError(f"inner_max_num_threads must be a whole number above 0, not {threads!r}")
    return min(int(threads), worker_count(detect(os.environ))[0])


class _Dispatcher(JoblibBackend):
    """joblib's callbacks read the user's iterable, which may itself wait for the pool.

    So they run on a thread of their own, and not on the one that delivers results.
    """

    def configure(self, n_jobs: int = 1, parallel: object = None, **_: object) -> int:
        self.nesting_level = 0
        self._lock = threading.RLock()  # a generator's finalizer may abort at any moment
        self._out: set[Future[Any]] = set()
        self._aborted = False
        return self.effective_n_jobs(n_jobs)

    def start_call(self) -> None:
        self._aborted = False
        # It holds at most the batches that joblib has dispatched ahead.
        self._due: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        start_like_caller("joblib", partial(_serve, self._due))

    def stop_call(self) -> None:
        self._due.put(None)

    def submit(self, func: Any, callback: Callable[[Batch], None]) -> Batch:
        batch = [self._submit(*call) for call in func.items]
        due, left = self._due, set(batch)

        def on_done(future: Future[Any]) -> None:
            with self._lock:
                self._out.discard(future)
                left.remove(future)
                if not left:
                    due.put(lambda: callback(batch))

        with self._lock:
            self._out.update(batch)
            aborted = self._aborted
        for future in batch:
            future.add_done_callback(on_done)
        if aborted:
            cancel_all(batch)
        return batch

    def retrieve_result_callback(self, out: Batch) -> list[Any]:
        return [future.result() for future in out]

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self._lock:
            self._aborted = True
            out = list(self._out)
        cancel_all(out)

    def _submit(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
        try:
            return self._calls.submit(_Unnested(fn), *args, **_repeatable(fn, args, kwargs))
        except Exception as error:  # raised within a callback, it would leave joblib waiting
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed


def _serve(due: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    while callback := due.get():
        callback()
        del callback


class _Unnested:
    """A function, under its own name, within which `Parallel` is sequential."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = _with_unkeyed_filters(fn)
        self.__qualname__ = name_of(fn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(filters := getattr(self._fn, "warning_filters", None), Unkeyed):
            self._fn.warning_filters = filters.value  # it runs inline, so it was never pickled
        with parallel_config(backend="sequential"):
            return self._fn(*args, **kwargs)


def _with_unkeyed_filters(fn: Any) -> Any:
    """scikit-learn sends the script's warning filters with each call.

    Imports add to them, and its own threads rewrite them at random, so they would keep a successor
    from recognising any fit. Only where a warning can become an error do they affect a result.
    """
    is_wrapper = type(fn).__module__ == "sklearn.utils.parallel"
    filters = list(getattr(fn, "warning_filters", ())) if is_wrapper else []
    if filters and all(action != "error" for action, *_ in filters):
        fn = copy.copy(fn)
        fn.warning_filters = Unkeyed(filters)
    return fn


def _repeatable(fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Leaves out what a scikit-learn search passes to a fit only for observers, if it has none.

    The callback context holds a random id, the time and every other fit's context, and the progress
    holds the size of the grid. With them, no fit would ever be recognised again.
    """
    name = getattr(fn, "__module__", None), getattr(fn, "__name__", None)
    if name != ("sklearn.model_selection._validation", "_fit_and_score") or not args:
        return kwargs
    unused = []
    if kwargs.get("verbose") == 0:
        unused += ["split_progress", "candidate_progress"]
    estimators = [args[0], *(kwargs.get("parameters") or {}).values()]
    unobserved = getattr(kwargs.get("callback_ctx"), "_callbacks", None) == []
    if unobserved and not any(map(_has_callbacks, estimators)):
        unused += ["caller", "callback_ctx"]
    return {key: value for key, value in kwargs.items() if key not in unused}


def _has_callbacks(value: Any) -> bool:
    is_estimator = hasattr(value, "get_params") and not isinstance(value, type)
    parts = value.get_params(deep=True).values() if is_estimator else ()
    return any(getattr(each, "_skl_callbacks", None) for each in (value, *parts))
