"""The backend of a pool that is made inside a call, which makes its calls on the spot."""

import contextlib
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from swimpool import long_calls
from swimpool.capture.results import Failure
from swimpool.script.options import Options
from swimpool.script.outputs import private_output

if TYPE_CHECKING:
    from swimpool.script.as_completed import AsCompleted

MAX_DEPTH = 8  # to which arguments are searched for futures

T = TypeVar("T")


class _Done(Future[Any]):
    """Among the arguments, it stands for its value."""


def _values(found: Any, seen: dict[int, Any], depth: int = MAX_DEPTH) -> Any:
    """Looks only into lists, tuples and dicts, since a call may count on changing other objects."""
    if (kind := type(found)) is _Done:
        return found.result()
    if not depth or kind not in (list, tuple, dict):
        return found
    old = found.values() if kind is dict else found
    if id(found) not in seen and not {_Done, list, tuple, dict}.isdisjoint(map(type, old)):
        seen[id(found)] = found
        new = [_values(each, seen, depth - 1) for each in old]
        if not all(map(operator.is_, old, new)):
            seen[id(found)] = dict(zip(found, new, strict=True)) if kind is dict else kind(new)
    return seen.get(id(found), found)


def _first_success(call: Callable[[], T], retries: int) -> T:
    for _ in range(retries):
        with contextlib.suppress(BaseException), long_calls.inner_call():
            return call()
    with long_calls.inner_call():
        return call()


class Inline:
    """A call has only its own share of the CPUs, so a pool made inside it starts no workers."""

    width = 1

    def __init__(
        self, initializer: Callable[..., object] | None, initargs: tuple[Any, ...]
    ) -> None:
        self._closed = False
        if initializer:
            initializer(*initargs)

    def submit(
        self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
    ) -> Future[T]:
        self._check()
        future: Future[Any] = _Done()
        try:
            call = partial(fn, *_values(args, {}), **_values(kwargs, {}))
            future.set_result(_first_success(call, options.needs.retries if options.needs else 0))
        except BaseException as error:
            (future.set_result if options.return_errors else future.set_exception)(error)
        return future

    def submitter(self, fn: Callable[[Any], T], options: Options) -> Callable[[Any], Future[T]]:
        return lambda item: self.submit(fn, (item,), {}, options)

    def map(
        self,
        fn: Callable[..., T],
        iterables: Sequence[Iterable[Any]],
        options: Options,
        buffer_calls: int | None,
        deadline: float | None,
        owner: object,
    ) -> Iterator[T]:
        self._check()
        futures = (self.submit(fn, args, {}, options) for args in zip(*iterables, strict=False))

        def take(future: Future[T]) -> Any:
            error = future.exception()
            return Failure(error) if error and options.wrap_errors else future.result()

        if buffer_calls:
            return (take(future) for future in futures)
        done = deque(futures)
        return (take(done.popleft()) for _ in range(len(done)))

    def once(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        return fn(*args, **kwargs)

    def put(self, value: object) -> Any:
        return value

    def output(self, name: PurePath) -> Path:
        return private_output(name)

    def launch(self, n: int | None, options: object) -> None:
        raise RuntimeError("a pool inside a call makes its calls on the spot, and launches nothing")

    def table(self) -> dict[str, str]:
        return {"run": "inside a call"}

    def as_completed(self, futures: Iterable[Future[T]], timeout: float | None) -> "AsCompleted[T]":
        from swimpool.script.as_completed import AsCompleted

        return AsCompleted(futures, timeout, self.catch_up)

    def catch_up(self) -> None:
        pass

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        self._closed = True

    def leave(self, error: BaseException | None, *, terminate: bool = False) -> None:
        self._closed = True

    def _check(self) -> None:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
