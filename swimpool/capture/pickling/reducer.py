"""A pickler for what a worker cannot import: the script's functions, classes and globals.

Functions and classes are not left to cloudpickle, because it keeps one copy of a class per
process, under a random id, and rebinds its methods at every load.
"""

import pickle
import types
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling import libraries
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.classes import reduce_class
from swimpool.capture.pickling.functions import CACHED_FUNCTION, reduce_cached, reduce_function
from swimpool.capture.pickling.standard import reduce_standard
from swimpool.capture.pickling.steps import PROTOCOL, SCOPE, Global, Mark, Reduction, Step

_HEAP_TYPE = 1 << 9  # the flag of a class that is not defined statically in C
_BUILTIN_TYPES = {kind: name for name, kind in vars(types).items() if isinstance(kind, type)}


class Reducer(pickle.Pickler):
    """With `by_name`, the script's things are only named, and are collected in `needs`."""

    for_script = False  # whether it pickles a result, and not something for a worker

    def __init__(self, file: Any, catalog: Catalog, *, by_name: bool) -> None:
        super().__init__(file, PROTOCOL)
        self.catalog = catalog
        self.by_name = by_name
        self.needs: dict[str, Any] = {}
        self._open_classes = 0
        self._postponed: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is Step:
            return obj.function, obj.arguments
        rule = libraries.rule_for(kind)
        if (
            rule is not libraries.NO_RULE
            and (found := rule.reduce(obj, self)) is not NotImplemented
        ):
            return found
        if kind is types.FunctionType or kind is CACHED_FUNCTION or issubclass(kind, type):
            if obj.__module__ == stored.__name__ or naming.is_importable(obj):
                return NotImplemented
            if kind is type and obj in _BUILTIN_TYPES:
                return stored.attribute, ("types", _BUILTIN_TYPES[obj])
            if issubclass(kind, type) and not obj.__flags__ & _HEAP_TYPE:
                return NotImplemented
            found = libraries.rule_for_definition(obj).reduce(obj, self)
            return self.definition(obj) if found is NotImplemented else found
        if kind is Global:
            self.needs[obj.name] = obj
            self.catalog.things.setdefault(obj.name, obj)  # a handle's is from another catalog
            if self.by_name:
                return tuple, ()
            return stored.set_global, (SCOPE, obj.module, obj.key, obj.value)
        if kind is Mark:
            return stored.same, (self._pass(obj),)
        if issubclass(kind, types.ModuleType):
            return self._module(obj)
        return reduce_standard(obj)

    def definition(self, obj: Any) -> Reduction:
        name = self.catalog.name(obj)
        if name is not None:
            self.needs[name] = obj
            if self.by_name:
                return stored.named, (SCOPE, name)
        return self.by_value(obj, name)

    def by_value(self, obj: Any, name: str | None) -> Reduction:
        if define := libraries.rule_for(type(obj)).define:
            return define(obj, name, self)
        if isinstance(obj, type):
            return reduce_class(obj, name)
        if isinstance(obj, types.FunctionType):
            return reduce_function(obj, name, self.catalog, self._due)
        return reduce_cached(obj, name)

    def token(self, obj: Any) -> bytes | None:
        """Under which a worker may keep a value that is slow to build. None if it must not."""
        return None

    def when_complete(self, step: Step) -> tuple[Step, ...]:
        """The step, unless it must wait until the functions so far have their globals."""
        return self._due((step,))

    def _due(self, used: tuple[Any, ...]) -> tuple[Any, ...]:
        """Those of a function's globals that go with it. A method's wait for its class."""
        if not self._open_classes:
            return used
        self._postponed += used
        return ()

    def _pass(self, mark: Mark) -> tuple[Global, ...]:
        """The globals that were postponed until the methods of their class were in place."""
        if self.by_name:
            return ()
        self._open_classes += 1 if mark.opens else -1
        if self._open_classes:
            return ()
        due, self._postponed = self._postponed, []
        return tuple(sorted(due, key=lambda each: type(each) is Step))  # steps need the globals

    def _module(self, module: types.ModuleType) -> Reduction:
        if not naming.is_script(module.__name__):
            return stored.module, (module.__name__,)
        variables = vars(module)
        used = self.catalog.globals(variables, [key for key in variables if key[:2] != "__"])
        arguments = (SCOPE, self.catalog.module(variables))
        return stored.script_module, arguments, used, None, None, stored.same
