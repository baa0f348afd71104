"""A pool's initializer in a worker, and what it leaves behind for that pool's functions.

Each function has its own globals, into which go the ones that the initializer rebound or changed.
The initializer's objects must be instances of the classes that a function names, so those classes
are shared, and take on the methods and attributes of whichever function's turn it is.
"""

import io
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from swimpool.capture import stored
from swimpool.capture.fingerprints.encoder import Encoder
from swimpool.capture.header import load_bundle
from swimpool.capture.pickling.bytecode import facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.classes import own_attributes
from swimpool.capture.state.mirror import Mirror
from swimpool.capture.state.process import Values


class Setup:
    def __init__(
        self,
        blobs: Mapping[bytes, bytes],
        blob: bytes,
        assigned: Iterable[tuple[str, str]],
        values: Values,
        mirror: Mirror,
    ) -> None:
        """Runs the initializer."""
        self._blobs = blobs
        self._scope = scope = stored.Scope(blobs)
        with mirror.loading(values, None):
            (initializer, initargs), changes = load_bundle(io.BytesIO(scope.blob(blob)), scope)
        self.classes = {n: d for n, d in scope.definitions.items() if isinstance(d, type)}
        catalog = Catalog()
        modules_before = {name: _snapshot(vars(m), catalog) for name, m in scope.modules.items()}
        classes_before = {c: _snapshot(own_attributes(c), catalog) for c in self.classes.values()}

        with mirror.initializing(values, changes, _names_assigned(initializer)) as self.kept:
            initializer(*initargs)

        self._globals = {
            (name, key)
            for name, before in modules_before.items()
            for key in _changed(before, vars(scope.modules[name]), catalog)
        }.union(assigned)
        self.kept_attributes = {
            cls: _changed(before, own_attributes(cls), catalog)
            for cls, before in classes_before.items()
        }
        self._usual = {
            cls: {
                key: value
                for key, (value, _) in before.items()
                if key not in self.kept_attributes[cls]
            }
            for cls, before in classes_before.items()
        }
        self._current: FunctionScope | None = None

    def new_scope(self) -> "FunctionScope":
        scope = FunctionScope(self._blobs, self)
        self.turn_to(scope)
        return scope

    def turn_to(self, scope: "FunctionScope") -> None:
        previous, self._current = self._current, scope
        if previous is scope:
            return
        for module, key in self._globals:  # a function may have rebound them in turn
            latest = vars((previous or self._scope).module(module))
            if key in latest:
                for target in (self._scope, scope):
                    vars(target.module(module))[key] = latest[key]
        for cls, usual in self._usual.items():
            wanted = usual | scope.attributes.get(cls, {})
            for key in previous.attributes.get(cls, ()) if previous else ():
                if key not in wanted and key != "__name__" and key in vars(cls):
                    delattr(cls, key)
            self._scope.fill(cls, wanted)


class FunctionScope(stored.Scope):
    def __init__(self, blobs: Mapping[bytes, bytes], setup: Setup) -> None:
        super().__init__(blobs)
        self.definitions.update(setup.classes)
        self.attributes: dict[type, dict[str, Any]] = {}  # its version of the shared classes
        self._kept = setup.kept_attributes

    def fill(self, cls: type, attributes: dict[str, Any]) -> None:
        if cls in self._kept:
            attributes = {k: v for k, v in attributes.items() if k not in self._kept[cls]}
            self.attributes.setdefault(cls, {}).update(attributes)
        super().fill(cls, attributes)


def function_in(initializer: Any) -> types.FunctionType | None:
    """The function itself, or the one in a partial or a method."""
    while initializer is not None and not isinstance(initializer, types.FunctionType):
        initializer = getattr(initializer, "func", None) or getattr(initializer, "__func__", None)
    return initializer


def _names_assigned(initializer: object) -> frozenset[str]:
    function = function_in(initializer)
    about = function and facts(function.__code__)
    return about.assigned | about.written if about else frozenset()


def _snapshot(variables: Mapping[str, Any], catalog: Catalog) -> dict[str, tuple[Any, object]]:
    return {key: (value, _state(key, value, catalog)) for key, value in variables.items()}


def _changed(
    before: dict[str, tuple[Any, object]], variables: Mapping[str, Any], catalog: Catalog
) -> set[str]:
    return {
        key
        for key, value in variables.items()
        if key not in ("__builtins__", "__warningregistry__")
        and (
            key not in before
            or before[key][0] is not value
            or before[key][1] != _state(key, value, catalog)
        )
    }


def _state(key: str, value: object, catalog: Catalog) -> object:
    """A token that stays equal until the value changes. The globals that it uses do not count."""
    if key.startswith("__") and key.endswith("__"):
        return None
    # Under `__main__` a function would count by its name, whatever attributes it has been given.
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        return Encoder(catalog).value(value).data
    except Exception:  # it arrived in a pickle, so it has changed since
        return object()
    finally:
        sys.modules["__main__"] = main
