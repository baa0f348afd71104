"""Captures the functions that a call submits, in its worker.

A child gets its parent's header, and so the script's modules, initializer and changes. To those
come the settings that the parent has now, and what it has changed in local modules.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from swimpool import notices
from swimpool.capture.bundle import Bundle, Cache, make_handle
from swimpool.capture.calls import Block, Function
from swimpool.capture.code import Code
from swimpool.capture.describing import name_of
from swimpool.capture.header import ChildKeys
from swimpool.capture.loader import Loader
from swimpool.capture.lru import Lru
from swimpool.capture.pickling import random_warnings
from swimpool.capture.pickling.bytecode import facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.unchanged import are_identical, witness
from swimpool.capture.pickling.values import can_pickle
from swimpool.capture.sources import imports
from swimpool.capture.state import process, settings
from swimpool.capture.state.captured import READS_ANY_VARIABLE
from swimpool.capture.state.members import Absent, Change
from swimpool.capture.state.process import FOLDER, VARIABLE, Values
from swimpool.capture.state.reach import Reach, uses_of
from swimpool.stealing.ids import DIGEST_BYTES, BlobId, digest

MAX_RECENT_FUNCTIONS = 16
MAX_SUBMITTED = 1024  # what a forgotten function sets in its module passes for its parent's doing


class _InheritedCode(Code):
    """Only the script has seen what its local modules read as they were imported."""

    def __init__(self, keys: ChildKeys) -> None:
        super().__init__()
        self._keys = keys

    def fingerprint(self, module: str) -> bytes:
        if known := self._keys.modules.get(module):
            return known
        return self._keys.fallback if self.reached(module) else super().fingerprint(module)


@dataclass(eq=False, repr=False)
class _ChildBlob:
    bundle: Bundle
    key: bytes
    reach: Reach
    _header: bytes
    _inherited: dict[BlobId, bytes]
    _cache: Cache
    _made: tuple[int, BlobId, dict[BlobId, bytes]] = 0, b"", {}

    def blobs(self) -> tuple[BlobId, dict[BlobId, bytes]]:
        if self._made[0] != (size := len(self.bundle.data)):
            name, data = self._cache.name(self._header + self.bundle.data)
            self._made = size, name, {**self._inherited, **self.bundle.blobs(), name: data}
        return self._made[1:]


class _State(NamedTuple):
    """What a child gets of its parent's process."""

    values: Values
    paths: list[str]
    changes: list[Change]


class _Recent(NamedTuple):
    witness: list[object]
    state: _State
    size: int  # of its bundle, to which arguments may add what the witness does not cover
    bundle: Bundle
    function: Function


class ChildCapturer:
    """For all the calls of one function in this worker."""

    def __init__(self, loader: Loader, blobs: Mapping[BlobId, bytes]) -> None:
        assert loader.loaded
        self.loaded = loaded = loader.loaded
        self._mirror, self._own_paths = loader.mirror, loader.own_paths - {*loaded.header.paths}
        self._header = header = loaded.header
        self._inherited = {name: blobs[name] for name in header.blobs}
        self._keys = ChildKeys(*(header.child_keys or (header.key, header.key, {})))
        self._cache = Cache(_InheritedCode(self._keys) if header.key else None)
        self._catalog, scope = Catalog(), loaded.scope
        self._catalog.adopt(scope.definitions | {n: vars(m) for n, m in scope.modules.items()})
        assigned = header.initializer[2] if header.initializer else ()
        self._catalog.withheld = frozenset(f"{module}={key}" for module, key in assigned)
        self._code = facts(code) if (code := _code_of(loaded.function)) else None
        self._submitted: Lru[object, bool] = Lru(MAX_SUBMITTED)  # its children's code
        self._recent: Lru[int, _Recent] = Lru(MAX_RECENT_FUNCTIONS)
        self.pool = header.pool
        for key in sorted(key for _, key in assigned if self._code and key in self._code.written):
            notices.warn(
                f"a call that submits calls may assign {key}, but its children see what the "
                "pool's initializer has given that variable. Pass it to them as an argument."
            )

    def values(self) -> Values:
        """The settings of this process, as the running call has left them."""
        sent = self.loaded.values
        logging = {name: sent[name] for name in sent if name.startswith(settings.LOGGING)}
        now = self._mirror.baseline.read()
        return {name: now[name] for name in now if not name.startswith(settings.LOGGING)} | logging

    def has_own_changes(self) -> bool:
        """Whether the local modules are other than the call got them."""
        return any(is_own for _, is_own in self._changes())

    def function(
        self, fn: Callable[..., Any], version: object = None, *, gets_pool: bool = False
    ) -> Function:
        """Any child may get the pool, since all share the record of their dependencies."""
        self._submitted.put(_code_of(fn), True)
        paths = [path for path in sys.path if isinstance(path, str) and path not in self._own_paths]
        changes = [each for each, is_own in self._changes() if not is_own or _can_send(each)]
        state = _State(self.values(), paths, changes)
        seen = witness(fn, *(each.value for each in changes))
        is_main = threading.current_thread() is threading.main_thread()
        if not (seen and is_main and version is None):
            return Function(name_of(fn), self._capture(fn, version, state, bool(seen)), None)
        known = self._recent.get(id(fn))
        is_same = known and are_identical(known.witness, seen) and known.state == state
        if known and is_same and known.size == len(known.bundle.data):
            known.bundle.shelf.forget()
            return known.function
        blob = self._capture(fn, version, state, True)
        function = Function(name_of(fn), blob, None)
        self._recent.put(id(fn), _Recent(seen, state, len(blob.bundle.data), blob.bundle, function))
        return function

    def call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], version: object
    ) -> tuple[Function, Block]:
        function = self.function(fn, version)
        return function, function.one(args, kwargs)

    def put(self, value: object) -> Handle:
        return make_handle(value, Catalog(self._catalog), self._cache)

    def key_of(self, value: object) -> bytes:
        """A hash of the value. One that has none gets a random one, and so matches nothing."""
        try:
            bundle = Bundle(value, Catalog(self._catalog), self._cache)
        except Exception:
            return os.urandom(DIGEST_BYTES)
        return bundle.key or digest(bundle.data)

    def _changes(self) -> list[tuple[Change, bool]]:
        """The script's and the calls', each with whether it is a call's."""
        variables = self._mirror.variables
        shown = variables.shown()
        return shown + [
            (each, True)
            for each in variables.by_calls.of_call(self._code, self._submitted)
            if not any(_covers(given, each) for given, _ in shown)
            and not variables.is_kept(each.module, each.path)
        ]

    def _capture(
        self, fn: Callable[..., Any], version: object, state: _State, is_constant: bool
    ) -> _ChildBlob:
        bundle, keys = Bundle(fn, Catalog(self._catalog), self._cache), self._keys
        random_warnings.check_function(bundle.pickler)
        reach = Reach(uses_of(bundle.pickler.contents.values()), {})
        bundle.add_changes(changes := [each.packed() for each in state.changes])
        key = b""
        if bundle.key:
            if version is not None:  # it counts for all descendants
                keys = keys._replace(context=digest(keys.context, self.key_of(version)))
            own = self._counted(state.values, reach), changes
            key = digest(keys.context, bundle.key, self.key_of(own) if any(own) else b"")
        header = self._header._replace(
            paths=[*map(os.path.abspath, state.paths)],
            values=state.values,
            # A function with variables is loaded anew, or it would share them with its parent.
            edition=self._header.edition + (not is_constant),
            child_keys=tuple(keys) if bundle.key else None,
        )
        return _ChildBlob(bundle, key, reach, header.pack(), self._inherited, self._cache)

    def _counted(self, values: Values, reach: Reach) -> Values:
        """Libraries set variables as they are imported, so only those count that may be read."""
        found, names = settings.counted(process.settings_in(values), None), reach.uses.names
        for name in sorted(values):
            variable = name.removeprefix(VARIABLE)
            if name == FOLDER or (name != variable and _may_read(variable, names)):
                found[name] = values[name]
        return found


def _code_of(function: object) -> CodeType | None:
    while isinstance(function, partial):
        function = function.func
    return code if isinstance(code := getattr(function, "__code__", None), CodeType) else None


def _covers(given: Change, change: Change) -> bool:
    is_below = change.path[: len(given.path)] == given.path
    return bool(given.path) and given.module == change.module and is_below


def _can_send(change: Change) -> bool:
    if change.value is Absent or can_pickle(change.value):
        return True
    notices.warn(
        f"a call has changed {change}, but its value (a {type(change.value).__name__}) cannot be "
        f"pickled, so its children may see what importing {change.module} gives it.",
        about=str(change),
    )
    return False


def _may_read(variable: str, names: frozenset[str]) -> bool:
    if variable in names or not names.isdisjoint(READS_ANY_VARIABLE):
        return True
    sources = (source for name, source in imports.hook.pins.items() if name in sys.modules)
    return any(variable.encode(errors="replace") in source.text for source in sources)
