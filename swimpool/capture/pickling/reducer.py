"""A pickler for what a worker cannot import: the script's functions, classes and globals.

Functions and classes are not left to cloudpickle, because it keeps one copy of a class per
process, under a random id, and rebinds its methods at every load.
"""

import copyreg
import enum
import pickle
import types
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling import libraries
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.classes import reduce_class
from swimpool.capture.pickling.functions import (
    CACHED_FUNCTION,
    is_definition,
    reduce_cached,
    reduce_function,
)
from swimpool.capture.pickling.named_objects import attributes_of, can_rebuild, reduce_object
from swimpool.capture.pickling.standard import reduce_standard
from swimpool.capture.pickling.steps import PROTOCOL, SCOPE, Global, Mark, Portable, Reduction, Step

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
        found = self.special(obj)
        if found is NotImplemented and not is_definition(obj):
            return self.usual(obj, PROTOCOL)
        return found

    def usual(self, obj: Any, protocol: int) -> Reduction | str:
        """The reduction that `pickle` would use, unless that is a name which a worker lacks."""
        custom = copyreg.dispatch_table.get(type(obj))
        reduction = custom(obj) if custom else obj.__reduce_ex__(protocol)
        return self._named_object(obj, reduction) if isinstance(reduction, str) else reduction

    def special(self, obj: Any) -> Any:
        """Our own reduction of the object, or NotImplemented if we have none."""
        kind = type(obj)
        if kind is Step:
            return obj.function, obj.arguments
        if (found := libraries.rule_for(kind).reduce(obj, self)) is not NotImplemented:
            return found
        if is_definition(obj):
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
        if issubclass(kind, Portable):
            return obj._reduction(self)
        return reduce_standard(obj)

    def definition(self, obj: Any) -> Reduction:
        return self._refer_or_define(obj, self.catalog.name(obj))

    def object_name(self, obj: object, qualified: str, is_found: bool) -> str | None:
        """`is_found` tells whether the name that the object gives does lead to it."""
        return self.catalog.object_name(obj, qualified) if is_found else None

    def _named_object(self, obj: Any, qualname: str) -> Reduction | str:
        module = str(getattr(obj, "__module__", None))
        is_found = naming.look_up(module, qualname) is obj
        if is_found and not naming.is_script(module):
            return qualname
        if module != "__main__" and not can_rebuild(obj):  # an extension may have made the module
            return qualname
        if isinstance(obj, enum.Enum) and naming.is_script(module):  # its class brings it
            return type(obj), (obj._value_,)
        name = self.object_name(obj, f"{module}:{qualname}", is_found)
        # A wrapper can do without a name, as a closure does. A copy of a sentinel cannot.
        if name is None and not (can_rebuild(obj) and "__wrapped__" in attributes_of(obj)):
            return qualname
        return self._refer_or_define(obj, name)

    def _refer_or_define(self, obj: Any, name: str | None) -> Reduction:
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
        if type(obj) is CACHED_FUNCTION:
            return reduce_cached(obj, name)
        return reduce_object(obj, name, attributes_of(obj))

    def token(self, obj: Any) -> bytes | None:
        """A key under which a worker may cache a value that is slow to build, or None."""
        return None

    def when_complete(self, step: Step) -> tuple[Step, ...]:
        """The step, unless it must wait until the functions so far have their globals."""
        return self._due((step,))

    def _due(self, used: tuple[Any, ...]) -> tuple[Any, ...]:
        """The globals to pickle now. Inside a class, all wait until its methods are in place."""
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
