"""The worker's side: a function's blob and a block's inputs become calls to make."""

import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from swimpool import process
from swimpool.capture import naming, stored
from swimpool.capture.errors import pack_error
from swimpool.capture.header import SOURCES_VARIABLE, Header, LaunchFacts, load_bundle
from swimpool.capture.inputs import Inputs, items, unpack
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.steps import Step
from swimpool.capture.sources import imports
from swimpool.capture.state import child_processes
from swimpool.capture.state.mirror import Mirror

if TYPE_CHECKING:
    from swimpool.capture.initializer import Setup
    from swimpool.capture.sources.observer import Covered
    from swimpool.capture.state.variables import Changes
    from swimpool.stealing.ids import BlobId

MAX_FUNCTIONS = 32
MAX_FUNCTIONS_BYTES = 512 << 20  # with the values that they captured
MAX_SETUPS = 32  # an older pool's initializer runs again if that pool is still in use
MAX_INPUTS = 4


class CannotLoad(Exception):
    """This worker cannot run the function, though another may. `body` is a packed error."""

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self.body = body


class Loaded(NamedTuple):
    function: Callable[..., Any]
    scope: Any
    setup: "Setup | None"
    values: dict[str, Any]
    changes: "Changes"
    covered: "Covered | None"
    name: "BlobId"
    header: Header  # as the script has made it


class Loader:
    def __init__(self, blobs: "Mapping[BlobId, bytes]", where: str | None = None) -> None:
        self._blobs = blobs
        self._where = where or f"a worker on {os.uname().nodename}"
        self._functions: Lru[BlobId, Loaded] = Lru(MAX_FUNCTIONS, MAX_FUNCTIONS_BYTES)
        self._setups: Lru[object, Setup | bytes] = Lru(MAX_SETUPS)
        self._inputs: Lru[bytes, Inputs] = Lru(MAX_INPUTS)
        self._paths: list[str] = []
        self.own_paths = frozenset(sys.path)  # of this process, before any function's
        self._code: object = (b"", [])
        self._current: BlobId | None = None
        self._has_taken_over = False
        self.loaded: Loaded | None = None  # the function whose calls are being made
        self.mirror = Mirror()

    def take_over(self) -> None:
        """Makes this the loader of its process, whose imports and children it then sees."""
        imports.install(lambda: self.mirror, watches_libraries=True)
        child_processes.describe = self._describe
        self._has_taken_over = True

    def load(
        self, function: "BlobId", inputs: bytes, start: int, stop: int
    ) -> tuple[Callable[[Any], Any], Sequence[Any]]:
        """What to call, and the items to call it on. Make these calls before loading others."""
        try:
            loaded = self.turn_to(function)
            self.mirror.mark_leftovers()
            block = self.inputs(inputs)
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

    def inputs(self, inputs: bytes) -> Inputs:
        block = self._inputs.get(inputs)
        if block is None:
            self._inputs.put(inputs, block := unpack(inputs))
        return block

    def return_to(self, loaded: Loaded, values: dict[str, Any]) -> None:
        """A call goes on after others have run, with the settings that it had."""
        if self._functions.get(loaded.name) is not loaded:
            self._functions.put(loaded.name, loaded, loaded.scope.read_bytes)
            self._current = None
        self.turn_to(loaded.name, values)
        self.mirror.mark_leftovers()

    def turn_to(self, function: "BlobId", values: dict[str, Any] | None = None) -> Loaded:
        """Gives the process the state that the script had when it sent this function."""
        loaded = self._functions.get(function)
        if loaded is None or function != self._current or values is not None:
            self._current = self.loaded = None
            loaded = loaded or self._load_function(function)
            sys.modules["__main__"] = loaded.scope.module("__main__")
            if self._has_taken_over:
                naming.in_use = loaded.scope.definitions
            if loaded.setup is not None:
                loaded.setup.turn_to(loaded.scope)
            kept = loaded.setup.kept if loaded.setup else None
            self.mirror.turn_to(loaded.values if values is None else values, loaded.changes, kept)
            self._current, self.loaded = function, loaded
        if loaded.covered and self.mirror.observer:
            self.mirror.observer.begin(loaded.covered)
        return loaded

    def forget(self, blob_id: "BlobId") -> None:
        """Drop the function that was loaded from a blob. An initializer's work stays."""
        self._functions.discard(blob_id)
        if self.loaded and self.loaded.name == blob_id:
            self.loaded = None

    def assume(self, values: dict[str, Any]) -> None:
        """The running call has given the process these values, which the next must not inherit."""
        self.mirror.assume(values)
        self._current = None

    def _load_function(self, name: "BlobId") -> Loaded:
        scope = stored.Scope(self._blobs)
        file = io.BytesIO(scope.blob(name))
        header = original = Header.read(file)
        if header.launch and not self.mirror.baseline.has_script:
            from swimpool.capture.state.scriptless import settle_in

            header = settle_in(header, self.mirror.baseline)
        self._install(header, scope)
        covered = self._observe(header)
        setup = None if header.initializer is None else self._initializer(*header.initializer)
        if setup is not None:
            scope = setup.new_scope()
        values = header.values or {}
        with self.mirror.loading(values, setup.kept if setup else None):
            for module in header.registrars:
                importlib.import_module(module)
            function, changes = load_bundle(file, scope)
        self.mirror.expect(header.constants or {})
        if header.classes:
            vars(scope.module("__main__"))["__getattr__"] = partial(self._class, header, scope)
        loaded = Loaded(function, scope, setup, values, changes, covered, name, original)
        self._functions.put(name, loaded, scope.read_bytes)
        return loaded

    def _install(self, header: Header, scope: stored.Scope) -> None:
        if (paths := header.paths) != self._paths:
            sys.path[:] = [*paths, *(path for path in sys.path if path not in paths)]
            importlib.invalidate_caches()
            self._paths = paths
        if (header.code, header.sources) != self._code:
            from swimpool.capture.sources.pins import Pins

            Pins(tuple(imports.Source(*s[:3], scope.blob(s[3])) for s in header.sources)).install()
            if header.code:
                pins, home, self.mirror.circumstances = pickle.loads(scope.blob(header.code))
                if Pins.from_plain(pins).also_in(home, self.mirror.baseline.folder).install():
                    self._functions.clear()  # they would import this version during their calls
                    if self.mirror.observer:
                        self.mirror.observer.forget_modules()
            self._code = header.code, header.sources

    def _observe(self, header: Header) -> "Covered | None":
        if header.launch is None:
            return None
        from swimpool.capture.sources import project
        from swimpool.capture.sources.dependencies import LaunchFiles
        from swimpool.capture.sources.observer import Covered, Observer

        launch, mirror = LaunchFacts(*header.launch), self.mirror
        if mirror.observer is None or mirror.observer.launch != launch:
            mirror.baseline.adopt_preset(launch.preset_by, launch.preset)
            top = os.environ.get(SOURCES_VARIABLE)  # a peer behind a tunnel has none
            folder = os.path.join(top, launch.folder) if top and launch.folder else None
            files = LaunchFiles(folder, mirror.baseline.folder, launch.arguments)
            project.include(mirror.baseline.folder, *header.paths[:1])
            mirror.observer = mirror.observer or Observer(launch, files)
            mirror.observer.launch, mirror.observer.files = launch, files
        mirror.baseline.compare_preset({name: launch.preset[name] for name in header.preset_read})
        covered = Covered(header.key, frozenset(header.covered))
        mirror.observer.begin(covered)
        return covered

    def _class(self, header: Header, scope: stored.Scope, name: str) -> Any:
        """Loads a class of the script's that the function does not name, for a pickle that does."""
        for each, blob, key in header.classes:
            if each == name:
                found = load_bundle(io.BytesIO(scope.blob(blob)), scope)[0]
                if self.mirror.observer:
                    self.mirror.observer.on_class(name, key)
                return found
        raise AttributeError(
            f"the script's {name!r} was not sent with the function that is running"
        )

    def _initializer(
        self,
        pool: object,
        blob: "BlobId",
        assigned: list[tuple[str, str]],
        values: dict[str, Any] | None = None,
    ) -> "Setup":
        from swimpool.capture.initializer import Setup

        setup = self._setups.get(pool)
        if setup is None:
            try:
                setup = Setup(self._blobs, blob, assigned, values or {}, self.mirror)
            except (stored.MissingBlob, KeyboardInterrupt):
                raise
            except BaseException as error:
                from concurrent.futures import BrokenExecutor

                broken = BrokenExecutor(f"the pool's initializer raised {type(error).__name__}")
                broken.__cause__ = error
                self._setups.put(pool, body := pack_error(broken, self._where))
                raise CannotLoad(body) from None
            self._setups.put(pool, setup)
        if isinstance(setup, bytes):
            raise CannotLoad(setup)
        return setup

    def _describe(self) -> Step | None:
        """What a spawned child must unpickle. The initializer is not run again for it."""
        if self.loaded is None or self.loaded.name not in self._blobs:
            return None
        file = io.BytesIO(self._blobs[self.loaded.name])
        header = Header.read(file)._replace(initializer=None, launch=None)
        return Step(_become_child, {**self._blobs, b"": header.pack() + file.read()})


def _become_child(blobs: "dict[BlobId, bytes]") -> None:
    process.is_worker = True
    loader = Loader(blobs)
    loader.take_over()
    loader.turn_to(b"")
