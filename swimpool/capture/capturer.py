"""Captures the functions of one pool, with their keys and all that a worker needs to load them."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swimpool.capture import naming
from swimpool.capture.bundle import Bundle, Cache, make_handle
from swimpool.capture.calls import Block, Function
from swimpool.capture.code import Code
from swimpool.capture.describing import name_of
from swimpool.capture.function_blob import FunctionBlob, Headers, Initializer
from swimpool.capture.header import ChildKeys, LaunchFacts
from swimpool.capture.initializer import function_in
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.bytecode import ANY_MODULE, facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.steps import Global, Portable
from swimpool.capture.pickling.unchanged import are_identical, surroundings, witness
from swimpool.capture.pickling.values import can_pickle
from swimpool.capture.sources.syntax import ANY_FILE
from swimpool.capture.state.captured import CapturedState
from swimpool.capture.state.process import Baseline, lasting_values
from swimpool.stealing.ids import DIGEST_BYTES, digest

MAX_RECENT_FUNCTIONS = 16
MAX_SPARE_CLASSES = 64

_UNPICKLES = frozenset({"load", "loads", "read_pickle", "Unpickler"})
_PICKLERS = frozenset({"pickle", "_pickle", "torch", "joblib", "dill", "cloudpickle"})

_pool_numbers = itertools.count()
_private_numbers = itertools.count()


class WholeKey(bytes):
    """A `version` that stands for the whole function, whatever its code and its Python."""


@dataclass(frozen=True)
class SharedLaunch:
    """What a capture needs to know in a shared run. The defaults are a private one's."""

    baseline: Baseline = field(default_factory=Baseline)
    facts: LaunchFacts | None = None
    # Gives the key under which results may be reused, from a function's key and its spare classes'.
    key_for: Callable[[bytes, dict[str, bytes]], bytes] = lambda key, _: key
    refresh: Callable[[], None] = lambda: None  # before each capture, if the code is not pinned


class _Recent(NamedTuple):
    witness: list[object]
    surroundings: object
    state: CapturedState
    function: Function


class Capturer:
    """Captures functions for one pool. Without `code`, it makes no fingerprints."""

    def __init__(
        self,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        code: Code | None = None,
        launch: SharedLaunch | None = None,
    ) -> None:
        self._launch = launch or SharedLaunch()
        self._baseline = self._launch.baseline
        self._cache = Cache(code)
        self._catalog = Catalog()
        self._headers = Headers(self._cache, self._baseline.folder, self._launch.facts)
        self._recent: Lru[int, _Recent] = Lru(MAX_RECENT_FUNCTIONS)
        if initializer is not None:
            self._capture_initializer(initializer, tuple(initargs))
        # The pools of a shared run differ only by their initializers.
        setup = self._headers.initializer.for_header
        self.pool = self._headers.pool = (setup and setup[0]) if code else next(_private_numbers)

    def function(
        self, fn: Callable[..., Any], version: object = None, *, gets_pool: bool = False
    ) -> Function:
        """Capture a function, and all that it refers to, as they are now."""
        self._launch.refresh()
        return self._capture(fn, version, self._state(), gets_pool)[0]

    def call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], version: object
    ) -> tuple[Function, Block]:
        """The function, and a block of one call."""
        self._launch.refresh()
        seen = None if kwargs or version is not None else witness(fn)
        known = self._recent.get(id(fn)) if seen else None
        unchanged = seen and known and self._is_unchanged(known, seen)
        if known and unchanged and (block := known.function.plain_one(args)):
            return known.function, block
        state = self._state()
        function, may_keep = self._capture(fn, version, state, has_pool((*args, *kwargs.values())))
        if seen and may_keep and (block := function.plain_one(args)):
            self._recent.put(id(fn), _Recent(seen, surroundings(), state, function))
            return function, block
        return function, function.one(args, kwargs)

    def put(self, value: object) -> Handle:
        return make_handle(value, Catalog(self._catalog), self._cache)

    def _state(self) -> CapturedState:
        launch = self._launch.facts
        return CapturedState(self._baseline.read(), launch.preset if launch else {})

    def _is_unchanged(self, known: _Recent, seen: list[object]) -> bool:
        return (
            are_identical(known.witness, seen)
            and known.surroundings == surroundings()
            and known.state.still_holds(self._baseline.read())
        )

    def _capture_initializer(self, initializer: Any, initargs: tuple[Any, ...]) -> None:
        # The globals that it assigns belong to it. Their values in the script, often an open
        # connection or a second copy of a model, are not captured for any function.
        assigned, state = _assigned_globals(initializer, self._catalog), self._state()
        self._catalog.withheld = frozenset(g.name for g in assigned if not can_pickle(g.value))
        state.is_quiet = True
        bundle = Bundle((initializer, initargs), self._catalog, self._cache, state)
        self._catalog.withheld = frozenset(each.name for each in assigned)
        self._catalog.things.clear()
        blob, data = self._cache.name(bundle.data)
        # A successor's pool has the same identity, so workers keep what they have set up.
        identity = next(_pool_numbers), bundle.key or blob
        self._headers.initializer = Initializer(
            (identity, blob, [(each.module, each.key) for each in assigned], state.values),
            bundle.key,
            bundle.blobs() | {blob: data},
            self._headers.covered(state),
        )

    def _capture(
        self, fn: Callable[..., Any], version: object, state: CapturedState, gets_pool: bool
    ) -> tuple[Function, bool]:
        """Also returns whether later calls may reuse the capture while nothing has changed."""
        initializer = self._headers.initializer
        state.is_quiet = bool(initializer.blobs)  # an initializer may well set what is missing
        bundle = Bundle(fn, Catalog(self._catalog), self._cache, state)
        if not state.is_quiet:
            state.warn()
        classes = self._spare_classes(state)
        name, key, child_keys = name_of(fn), b"", None
        if bundle.key and isinstance(version, WholeKey):
            key = self._launch.key_for(bytes(version), {})
        elif bundle.key:
            version_key = b"" if version is None else _fingerprint(version, self._cache.code)
            key = digest(bundle.key, initializer.key, version_key)
            class_keys = {name: each.key for name, each in classes.items()}
            if gets_pool or bundle.has_pool:
                context = name.encode(errors="replace"), initializer.key, version_key
                child_keys = self._child_keys(key, [*context, bundle.state_key], state, class_keys)
                key = child_keys.fallback
            else:
                key = self._launch.key_for(key, class_keys)
        made = FunctionBlob(self._headers, bundle, state, key, classes, child_keys)
        subject = lambda: {name: fn, **state.by_path()}  # noqa: E731
        return Function(name, made, subject), not classes

    def _child_keys(
        self, key: bytes, context: list[bytes], state: CapturedState, classes: dict[str, bytes]
    ) -> ChildKeys:
        """What any call of the tree turns out to depend on is recorded under the context."""
        code, covered, wildcards = (
            self._cache.code,
            self._headers.covered(state),
            {ANY_MODULE, ANY_FILE},
        )
        assert code
        modules = {name: code.fingerprint(name) for name in sorted(covered - wildcards)}
        if covered & wildcards:  # a child may then use any of them without naming it
            context += modules.values()
        settled = self._launch.key_for(digest(b"children", *context), classes)
        return ChildKeys(settled, digest(key, settled), modules)

    def _spare_classes(self, state: CapturedState) -> dict[str, Bundle]:
        """The script's classes, if the function may unpickle one. Workers record which it uses."""
        names, packages = state.reach.uses.names, state.reach.packages or ()
        if names.isdisjoint(_UNPICKLES) or (
            _PICKLERS.isdisjoint(packages) and names.isdisjoint({"allow_pickle", "read_pickle"})
        ):
            return {}
        found: dict[str, Bundle] = {}
        for name, value in vars(sys.modules["__main__"]).copy().items():
            if isinstance(value, type) and naming.qualified(value) == f"__main__:{name}":
                with contextlib.suppress(Exception):  # most likely no pickle names it
                    found[name] = Bundle(value, Catalog(self._catalog), self._cache)
        return dict(itertools.islice(found.items(), MAX_SPARE_CLASSES))


def has_pool(values: Iterable[Any]) -> bool:
    return any(issubclass(type(each), Portable) and each._is_pool for each in values)


def _assigned_globals(initializer: object, catalog: Catalog) -> list[Global]:
    function = function_in(initializer)
    if function is None or naming.is_importable(function):
        return []
    variables = function.__globals__
    module = catalog.module(variables)
    keys = sorted(facts(function.__code__).written)
    return [Global(module, key, variables.get(key)) for key in keys]


def _fingerprint(value: object, code: Code | None, state: CapturedState | None = None) -> bytes:
    """The key of a value that is not sent to workers. It gives no warnings."""
    try:
        return Bundle(value, Catalog(), Cache(code, warns=False), state).key
    except Exception:
        return os.urandom(DIGEST_BYTES)


def key_of(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], code: Code | None
) -> bytes:
    """A fingerprint of a call that the script makes itself."""
    if naming.is_library(str(getattr(fn, "__module__", None) or "builtins")):
        return _fingerprint((fn, args, kwargs), code)  # such as the time, whatever the settings
    state = CapturedState(lasting_values(), {})
    state.is_quiet = True
    return _fingerprint((fn, args, kwargs), code, state)
