"""`swimpool.Pool`."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import astuple, replace
from pathlib import Path, PurePath
from types import TracebackType
from typing import TYPE_CHECKING, Any, Never, NoReturn, ParamSpec, TypeVar, Unpack, cast

from swimpool import long_calls, process
from swimpool.capture import stored
from swimpool.capture.pickling.steps import Portable, Reduction, Unkeyed
from swimpool.script import arguments, porting
from swimpool.script.find_run import RunArgument
from swimpool.script.inline import Inline
from swimpool.script.options import Keywords, Options
from swimpool.script.outputs import check_output_name
from swimpool.script.pools import open_farm
from swimpool.settings import read_settings
from swimpool.stealing.resources import Needs, Size

if TYPE_CHECKING:
    from swimpool.launchers.joiners import Keywords as LaunchKeywords
    from swimpool.script.as_completed import AsCompleted
    from swimpool.script.farm import Farm

P = ParamSpec("P")
T = TypeVar("T")


class _Calls(Executor, Portable):
    """`submit` and `map`, for a pool and for each view of it."""

    _backend: "Farm | Inline"
    _options: Options
    _is_pool = True

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedules `fn(*args, **kwargs)`. All three are captured as they are now.

        A future among the arguments, at any depth, stands for its value. The call waits for it.
        """
        return self._backend.submit(fn, args, kwargs, self._options)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in `map`, with the calls made in parallel.

        Chunks size themselves, so `chunksize` is never needed. Without `buffersize` the iterables
        are read at once; with it, at most `buffersize * chunksize` calls are ahead of the reader.
        """
        if any(isinstance(each, Future) for each in iterables):
            raise TypeError("map takes futures as items. For one's items, use its result().")
        buffer_calls = arguments.buffer_calls(chunksize, buffersize)
        deadline = arguments.deadline(
            timeout, "map", " pool.options(timeout=...) limits each call."
        )
        if buffer_calls is None:
            arguments.check_finite(iterables)
        return self._backend.map(fn, iterables, self._options, buffer_calls, deadline, self)

    def options(self, **options: Unpack[Keywords]) -> "_Calls":
        """A view of the pool whose `submit` and `map` have other settings.

        Args:
            timeout: Seconds, or a time such as "90m". A call that runs for longer is ended, with
                all that it started, and raises TimeoutError.
            retries: How often a call that raises or times out is run again, elsewhere if possible.
            errors: With "return", a call's exception takes the place of its result.
            cpus: For each call, which gets as many BLAS and OpenMP threads.
            gpus: For each call, which sees no others. By default calls see all of their peer's.
            memory: For each call, such as "4G". It limits how many run at once.
            duration: How long a call takes. A peer with less time left does not start it, unless
                the function checkpoints.
            prefer: A function of a call's arguments that names the hosts that have its data.
            version: Counts as part of the function when results are reused. Change it when a file
                or a variable that the function reads has changed.
        """
        return _View(self, self._options.updated(options))

    @property
    def size(self) -> int:
        """How many calls a library should keep under way. In a shared run it is always 1,024."""
        return self._backend.width

    _max_workers = size  # as Dask reads it

    def joblib(self) -> Any:
        """A backend for `joblib.parallel_config`, and so for scikit-learn. It needs no `n_jobs`."""
        try:
            from swimpool.script.joblib import JoblibBackend
        except ImportError as error:
            error.add_note("pool.joblib() needs joblib 1.5 or later: pip install 'joblib>=1.5'")
            raise
        return JoblibBackend(_View(self, replace(self._options, by_reference=False)), self.size)

    if not TYPE_CHECKING:  # or any name would pass for an attribute

        def __getattr__(self, name):
            if isinstance(self, _View) and hasattr(Pool, name):
                raise AttributeError(f"a view from options() has no {name!r}. Use the pool's.")
            raise AttributeError(porting.no_attribute(name), name=name, obj=self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a pool cannot be pickled or copied. Only the script's pool can be used elsewhere, and "
            "only in its own calls."
        )

    @property
    def _is_constant(self) -> bool:
        return self._options.prefer is None and self._options.version is None

    def _reduction(self, pickler: Any) -> Reduction:
        backend, options = self._backend, self._options
        if isinstance(backend, Inline):
            self.__reduce__()
        pickler.catalog.has_pool = True
        needs = options.needs and (astuple(options.needs.size), *astuple(options.needs)[1:])
        rest = backend.identity, backend.width, needs, options.prefer, options.by_reference
        return stored.pool, (options.return_errors, options.version, Unkeyed(rest))


class _View(_Calls):
    def __init__(self, parent: _Calls, options: Options) -> None:
        self._parent = parent  # a pool shuts down when it is collected
        self._backend = parent._backend
        self._options = options


class Pool(_Calls):
    """Runs calls on this machine's cores, or on every element of a job array.

    In a shared run only the seed returns from `Pool()`. The other peers work until the run ends,
    and then exit, unless one of them has to take the seed's place.

    Its calls may use it too, to submit calls of their own and wait for them.

    Args:
        max_workers: For each peer. By default, the CPUs that it may use.
        run: A folder or mdns://name for a shared run, or False for a private one. By default a
            run is shared if a job array, `srun`, `mpirun` or `swimpool launch` starts the script,
            or if `work_here` is false.
        initializer: Called with `initargs` in each worker, before its first call of this pool.
        bind: The interfaces, addresses or networks on which peers listen.
        replicas: The seed and its heirs, together. By default 3.
        idle_timeout: Seconds after which a peer with nothing to do leaves. By default 600.
        progress: Whether to show progress. By default on a terminal, in a notebook, in a job or in
            a shared run.
        forward_output: Whether what calls print is also shown on the seed's stderr.
        grace: Seconds that long calls get to save after a warning signal. By default 20.
        work_here: If false, no call runs here. Peers come by `launch`, or by `swimpool join`.
        max_tasks_per_child: A worker that has made so many calls is replaced, with what it leaked.

    The variables SWIMPOOL_MAX_WORKERS, _RUN, _BIND, _REPLICAS, _IDLE_TIMEOUT, _PROGRESS and _GRACE
    stand in for arguments that are not given. In a shared run, the first pool's settings hold for
    the rest.
    """

    __module__ = "swimpool"

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        run: RunArgument = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        bind: str | None = None,
        replicas: int | None = None,
        idle_timeout: float | None = None,
        progress: bool | None = None,
        forward_output: bool = False,
        grace: float | None = None,
        work_here: bool = True,
        max_tasks_per_child: int | None = None,
        **unknown: Never,
    ) -> None:
        porting.refuse_arguments(unknown)
        self._options = Options.of_pool(max_tasks_per_child)
        settings = read_settings(
            max_workers, bind, replicas, idle_timeout, progress, forward_output, grace, work_here
        )
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if not isinstance(initargs, Iterable) and not hasattr(initargs, "__getitem__"):
            raise TypeError(f"initargs must be a tuple, as in initargs=({initargs!r:.80},)")
        if process.is_worker:
            self._backend = Inline(initializer, tuple(initargs))
            return
        self._backend = farm = open_farm(run, settings, initializer, tuple(initargs))
        weakref.finalize(self, farm.close).atexit = False

    def launch(self, n: int | None = None, **options: "Unpack[LaunchKeywords]") -> None:
        """Sees to it that the run has `n` elements of this kind, each a peer with no script.

        Those that are queued or running already count, so it is safe to repeat. Call it with other
        options for another kind. The options are those of `swimpool launch`.

        Args:
            n: How many. With `keep`, the most in all. By default, one for each of `hosts`.
            on: "slurm", "local" or another launcher. By default the scheduler that is found.
            keep: Submits elements only while calls wait for them, up to this many at once.
            at_once: The most that the scheduler runs at one time.
            cpus, gpus, memory, time, queue: For each element, as in memory="4G", time="2h".
            option: One or a list, for the scheduler or for ssh, as in "--account physics".
            hosts, hostfile: For ssh, as in hosts=["ada@lab1", "ada@lab2"].
            tunnel: The hosts share no folder with this machine, which reaches them only by ssh.
            setup: One or a list of shell commands that each element runs first.
            wrapper: Put before each element's Python, as in "apptainer exec image.sif".
            python: The elements' Python.
            dry_run: Shows what would be submitted.
        """
        self._backend.launch(n, options)

    def put(self, value: T) -> T:
        """A handle to large data that many calls share. It is captured and hashed once, now.

        A call that has the handle among its arguments, or in a variable that it uses, gets the
        value itself, and must not change it. In the script the handle is good for nothing else.
        """
        return cast(T, self._backend.put(value))

    def as_completed(
        self, futures: Iterable[Future[T]] = (), timeout: float | None = None
    ) -> "AsCompleted[T]":
        """Like `concurrent.futures.as_completed`, in an order that a new seed repeats.

        The iterator's `add(future)` takes further futures during the loop.
        """
        return self._backend.as_completed(futures, timeout)

    def abort(self, future: Future[Any]) -> bool:
        """Ends a call even if it is running, with all the calls that it has submitted.

        The future is then cancelled. Returns False if the call has ended already.
        """
        from swimpool.script.futures import PoolFuture

        if not isinstance(future, Future):
            raise TypeError(f"abort takes one future that submit has returned, not {future!r:.80}")
        return future.abort() if isinstance(future, PoolFuture) else future.cancel()

    def once(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `fn` here. Every later seed, or later attempt at this call, gets the same value."""
        if not callable(fn):
            raise TypeError(f"once takes a function, as in pool.once(time.time), not {fn!r:.80}")
        return self._backend.once(fn, args, kwargs)

    def output(self, name: str | os.PathLike[str]) -> Path:
        """Where to write the file that is to become `<run>/<name>` when the run finishes.

        In a private run this is simply `name`.
        """
        if not isinstance(name, str | os.PathLike):
            raise TypeError(f"an output's name must be text or a path, not {name!r:.80}")
        if "\0" in str(path := PurePath(name)):
            raise ValueError(f"an output's name cannot hold a null character: {name!r:.80}")
        check_output_name(path)
        return self._backend.output(path)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._backend.shutdown(wait, cancel_futures)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """How a notebook shows it."""
        from swimpool.script.client.table import render

        return render(self._backend.table())

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._backend.leave(error)


class _OfCurrentCall:
    """The script's pool lasts for many calls of a worker, and each has a backend of its own."""

    def __init__(self, identity: object, width: int) -> None:
        self.identity, self.width = identity, width
        self._outside = Inline(None, ())

    def __getattr__(self, name: str) -> Any:
        backend = long_calls.current.backend()
        if backend and backend.identity != self.identity:
            raise RuntimeError(
                "a call can use only the pool that runs it, and this is another of the script's "
                "pools. Use the one that the call was submitted to."
            )
        return getattr(backend or self._outside, name)


def in_call(
    returns_errors: bool,
    version: object,
    identity: object,
    width: int,
    needs: tuple[Any, ...] | None,
    prefer: Any,
    by_reference: bool,
) -> Pool:
    """Undoes `_reduction`."""
    long_calls.current.expect_children()
    pool, made = object.__new__(Pool), Needs(Size(*needs[0]), *needs[1:]) if needs else None
    pool._options = Options(made, returns_errors, prefer, version, by_reference=by_reference)
    pool._backend = cast("Farm", _OfCurrentCall(identity, width))
    return pool
