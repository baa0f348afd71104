"""Captures the functions that a call submits, in its worker.

A child gets its parent's header, and so the script's modules, initializer and changes. To those
come the settings that the parent has now, and what it has assigned in local modules.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from swimpool.capture.bundle import Bundle, Cache, make_handle
from swimpool.capture.calls import Block, Function
from swimpool.capture.code import Code
from swimpool.capture.describing import name_of
from swimpool.capture.header import ChildKeys, Header
from swimpool.capture.inputs import are_plain
from swimpool.capture.loader import Loaded
from swimpool.capture.lru import Lru
from swimpool.capture.pickling import random_warnings
from swimpool.capture.pickling.bytecode import facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.steps import is_numpy_number
from swimpool.capture.pickling.unchanged import are_identical, witness
from swimpool.capture.sources import imports
from swimpool.capture.state import process, settings
from swimpool.capture.state.captured import READS_ANY_VARIABLE
from swimpool.capture.state.members import Change
from swimpool.capture.state.mirror import Mirror
from swimpool.capture.state.process import FOLDER, VARIABLE, Values
from swimpool.capture.state.reach import Reach, uses_of
from swimpool.stealing.ids import DIGEST_BYTES, BlobId, digest

MAX_RECENT_FUNCTIONS = 16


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


class _Recent(NamedTuple):
    witness: list[object]
    values: Values
    size: int  # of its bundle, to which arguments may add what the witness does not cover
    bundle: Bundle
    function: Function


class ChildCapturer:
    """For all the calls of one function in this worker."""

    def __init__(self, loaded: Loaded, mirror: Mirror, blobs: Mapping[BlobId, bytes]) -> None:
        self._loaded, self._mirror = loaded, mirror
        self._header: Header = loaded.header
        self._inherited = {name: blobs[name] for name in self._header.blobs}
        key = self._header.key
        self._keys = ChildKeys(*self._header.child_keys or (key, key, {}))
        self._cache = Cache(_InheritedCode(self._keys) if key else None)
        self._catalog, scope = Catalog(), loaded.scope
        self._catalog.adopt(scope.definitions | {n: vars(m) for n, m in scope.modules.items()})
        assigned = self._header.initializer[2] if self._header.initializer else ()
        self._catalog.withheld = frozenset(f"{module}={key}" for module, key in assigned)
        codes = (
            getattr(each, "__code__", None)
            for each in (loaded.function, *scope.definitions.values())
        )
        self._assigned = frozenset().union(*(facts(code).assigned for code in codes if code))
        self._recent: Lru[int, _Recent] = Lru(MAX_RECENT_FUNCTIONS)
        self.pool = self._header.pool

    def values(self) -> Values:
        """The settings of this process, as the running call has left them."""
        sent = self._loaded.values
        logging = {name: sent[name] for name in sent if name.startswith(settings.LOGGING)}
        now = self._mirror.baseline.read()
        return {name: now[name] for name in now if not name.startswith(settings.LOGGING)} | logging

    def own_changes(self) -> list[Change]:
        """What calls have changed in local modules. A cache that a module fills is left out."""
        return [
            each
            for each in self._mirror.variables.changed()
            if not self._assigned.isdisjoint(each.path) or _is_setting(each.value)
        ]

    def function(
        self, fn: Callable[..., Any], version: object = None, *, gets_pool: bool = False
    ) -> Function:
        values, changes = self.values(), self.own_changes()
        is_main = threading.current_thread() is threading.main_thread()
        seen = witness(fn) if is_main and version is None and not changes else None
        known = self._recent.get(id(fn)) if seen else None
        is_same = known and (known.values, known.size) == (values, len(known.bundle.data))
        if seen and known and is_same and are_identical(known.witness, seen):
            known.bundle.shelf.forget()
            return known.function
        blob = self._capture(fn, version, values, changes)
        function = Function(name_of(fn), blob, None)
        if seen:
            self._recent.put(
                id(fn), _Recent(seen, values, len(blob.bundle.data), blob.bundle, function)
            )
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

    def _capture(
        self, fn: Callable[..., Any], version: object, values: Values, changes: list[Change]
    ) -> _ChildBlob:
        bundle = Bundle(fn, Catalog(self._catalog), self._cache)
        random_warnings.check_function(bundle.pickler)
        reach = Reach(uses_of(bundle.pickler.contents.values()), {})
        bundle.add_changes([*self._loaded.changes, *(each.packed() for each in changes)])
        key = b""
        if bundle.key:
            own = self._counted(values, reach), [each.packed() for each in changes]
            more = self.key_of((version, own)) if any(own) or version is not None else b""
            key = digest(self._keys.context, bundle.key, more)
        header = self._header._replace(values=values).pack()
        return _ChildBlob(bundle, key, reach, header, self._inherited, self._cache)

    def _counted(self, values: Values, reach: Reach) -> Values:
        """Libraries set variables as they are imported, so only those count that may be read."""
        found, names = settings.counted(process.settings_in(values), None), reach.uses.names
        for name in sorted(values):
            variable = name.removeprefix(VARIABLE)
            if name == FOLDER or (name != variable and _may_read(variable, names)):
                found[name] = values[name]
        return found


def follow_modules(mirror: Mirror) -> None:
    """Call it before any call that has the pool."""
    mirror.variables.follow(imports.local_modules)


def _may_read(variable: str, names: frozenset[str]) -> bool:
    if variable in names or not names.isdisjoint(READS_ANY_VARIABLE):
        return True
    sources = (source for name, source in imports.hook.pins.items() if name in sys.modules)
    return any(variable.encode(errors="replace") in source.text for source in sources)


def _is_setting(value: object) -> bool:
    return is_numpy_number(type(value)) or are_plain((value,))
