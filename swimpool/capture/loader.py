"""The worker's side: a function's blob and a block's inputs become calls to make."""

import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from swimpool.capture import stored
from swimpool.capture.errors import pack_error
from swimpool.capture.inputs import Inputs, items, unpack
from swimpool.capture.lru import Lru

if TYPE_CHECKING:
    from swimpool.capture.initializer import Setup
    from swimpool.stealing.names import BlobId

MAX_FUNCTIONS = 32
MAX_FUNCTIONS_BYTES = 512 << 20  # with the values that they captured
MAX_SETUPS = 32  # an older pool's initializer runs again if that pool is still in use
MAX_INPUTS = 4


class CannotLoad(Exception):
    """This worker cannot run the function, though another may. `body` is a packed error."""

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self.body = body


class _Loaded(NamedTuple):
    function: Callable[..., Any]
    scope: Any
    setup: "Setup | None"


class Loader:
    def __init__(self, blobs: "Mapping[BlobId, bytes]", where: str | None = None) -> None:
        self._blobs = blobs
        self._where = where or f"a worker on {os.uname().nodename}"
        self._functions: Lru[BlobId, _Loaded] = Lru(MAX_FUNCTIONS, MAX_FUNCTIONS_BYTES)
        self._setups: Lru[object, Setup | bytes] = Lru(MAX_SETUPS)
        self._inputs: Lru[bytes, Inputs] = Lru(MAX_INPUTS)
        self._paths: list[str] = []
        self._sources: list[tuple[str, str, bool, BlobId]] = []

    def load(
        self, function: "BlobId", inputs: bytes, start: int, stop: int
    ) -> tuple[Callable[[Any], Any], Sequence[Any]]:
        """What to call, and the items to call it on. Make these calls before loading others."""
        try:
            loaded = self._functions.get(function) or self._load_function(function)
            if loaded.setup is not None:
                loaded.setup.turn_to(loaded.scope)
            block = self._inputs.get(inputs)
            if block is None:
                block = unpack(inputs)
                self._inputs.put(inputs, block)
        except (CannotLoad, KeyboardInterrupt):
            raise
        except BaseException as error:  # a module may call sys.exit as it is imported
            raise CannotLoad(pack_error(error, self._where)) from None
        fn, scope, where = loaded.function, loaded.scope, self._where

        def call_pickled(row: bytes) -> Any:
            try:
                kwargs, *args = scope.load(row)
            except (ImportError, stored.MissingBlob) as error:
                raise CannotLoad(pack_error(error, where)) from None
            return fn(*args, **kwargs) if kwargs else fn(*args)

        if block.columns is None:
            return call_pickled, block.rows[start:stop]
        if len(block.columns) == 1:
            return fn, items(block.columns[0], start, stop)
        return lambda args: fn(*args), block.arguments(start, stop)

    def forget(self, blob_id: "BlobId") -> None:
        """Drop the function that was loaded from a blob. An initializer's work stays."""
        self._functions.discard(blob_id)

    def _load_function(self, name: "BlobId") -> _Loaded:
        scope = stored.Scope(self._blobs)
        data = scope.blob(name)
        file = io.BytesIO(data)
        paths, sources, initializer = pickle.load(file)
        self._install(paths, sources, scope)
        setup = None if initializer is None else self._setup(*initializer)
        if setup is not None:
            scope = setup.new_scope()
        reader = stored.Reader(file, scope)
        (function,) = reader.load()
        while file.tell() < len(data):  # what the arguments need
            reader.load()
        loaded = _Loaded(function, scope, setup)
        self._functions.put(name, loaded, scope.read_bytes)
        return loaded

    def _install(
        self, paths: list[str], sources: "list[tuple[str, str, bool, BlobId]]", scope: stored.Scope
    ) -> None:
        if paths != self._paths:
            sys.path[:] = [*paths, *(path for path in sys.path if path not in paths)]
            importlib.invalidate_caches()
            self._paths = paths
        if sources != self._sources:
            from swimpool.capture.sources import pins

            pins.install(pins.Pin(*source[:3], scope.blob(source[3])) for source in sources)
            self._sources = sources

    def _setup(self, pool: object, blob: "BlobId", assigned: list[tuple[str, str]]) -> "Setup":
        from swimpool.capture.initializer import Setup

        setup = self._setups.get(pool)
        if setup is None:
            try:
                setup = Setup(self._blobs, blob, assigned)
            except (stored.MissingBlob, KeyboardInterrupt):
                raise
            except BaseException as error:
                from concurrent.futures import BrokenExecutor

                broken = BrokenExecutor(f"the pool's initializer raised {type(error).__name__}")
                broken.__cause__ = error
                setup = pack_error(broken, self._where)
            self._setups.put(pool, setup)
        if isinstance(setup, bytes):
            raise CannotLoad(setup)
        return setup
