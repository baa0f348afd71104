"""A pickler for what a worker cannot import: the script's functions, classes and globals.

cloudpickle supplies the reducers for odd built-in types. Functions and classes are done here,
because cloudpickle keeps one copy of a class per process, under a random id, and rebinds its
methods at every load.
"""

import builtins
import functools
import marshal
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Iterable
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.bytecode import facts
from swimpool.capture.classes import reduce_class
from swimpool.capture.steps import PROTOCOL, SCOPE, Global, Mark, Reduction, Step, Unkeyed

CACHED_FUNCTION: type = type(functools.cache(len))

_HEAP_TYPE = 1 << 9  # the flag of a class that is not defined statically in C
_BUILTIN_ERRORS = frozenset(
    kind
    for kind in vars(builtins).values()
    if isinstance(kind, type) and issubclass(kind, BaseException)
)
_BUILTIN_TYPES = {kind: name for name, kind in vars(types).items() if isinstance(kind, type)}
_ODD_MODULES = frozenset({"builtins", "_io", "abc", "_weakrefset"})
_NOT_ODD = frozenset({types.BuiltinFunctionType, complex, range, slice, object})
_WEAK_TABLES = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary)

# Each process has its own of these. A copy of a global generator would make every worker draw
# the same numbers, and would bring its state into fingerprints.
_GENERATORS = {
    "Random": ("random", "random.__self__"),
    "SystemRandom": ("secrets", "randbits.__self__"),
    "RandomState": ("numpy.random", "rand.__self__"),
}


class Catalog:
    """The names that a function and its arguments use for the script's things."""

    def __init__(self, parent: "Catalog | None" = None) -> None:
        self.things: dict[str, Any] = {}  # classes, functions and globals
        self.withheld: frozenset[str] = parent.withheld if parent else frozenset()
        self._names: dict[int, str] = dict(parent._names) if parent else {}
        self._owners: dict[str, Any] = dict(parent._owners) if parent else {}

    def name(self, definition: Any) -> str | None:
        """Classes and top-level functions have names. Lambdas and closures are just values."""
        name = self._names.get(id(definition))
        if name is None:
            if naming.is_top_level(definition):
                name = naming.qualified(definition)
            elif not isinstance(definition, type):
                return None
            if name is None or name in self._owners:
                name = naming.numbered(definition)
            self._claim(name, definition)
        self.things[name] = definition
        return name

    def module(self, variables: dict[str, Any]) -> str:
        name = self._names.get(id(variables))
        if name is None:
            name = str(variables.get("__name__"))
            while name in self._owners:
                name += "#"
            self._claim(name, variables)
        return name

    def globals(self, variables: dict[str, Any], keys: Iterable[str]) -> tuple[Global, ...]:
        module = self.module(variables)
        found = []
        for key in keys:
            if key in variables:
                new = Global(module, key, variables[key])
                if new.name not in self.withheld:
                    found.append(self.things.setdefault(new.name, new))
        return tuple(found)

    def _claim(self, name: str, owner: object) -> None:
        self._names[id(owner)] = name
        self._owners[name] = owner


class Reducer(pickle.Pickler):
    """With `by_name`, the script's things are only named, and are collected in `needs`."""

    def __init__(self, file: Any, catalog: Catalog, *, by_name: bool) -> None:
        super().__init__(file, PROTOCOL)
        self.catalog = catalog
        self.by_name = by_name
        self.needs: dict[str, Any] = {}
        self._open_classes = 0
        self._postponed: list[Global] = []

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is Step:
            return obj.function, obj.arguments
        if kind is types.FunctionType or kind is CACHED_FUNCTION or issubclass(kind, type):
            if obj.__module__ == stored.__name__ or naming.is_importable(obj):
                return NotImplemented
            if kind is type and obj in _BUILTIN_TYPES:
                return stored.attribute, ("types", _BUILTIN_TYPES[obj])
            if issubclass(kind, type) and not obj.__flags__ & _HEAP_TYPE:
                return NotImplemented
            return self.definition(obj)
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
        return _reduce_other(obj)

    def definition(self, obj: Any) -> Reduction:
        name = self.catalog.name(obj)
        if name is not None:
            self.needs[name] = obj
            if self.by_name:
                return stored.named, (SCOPE, name)
        return self.by_value(obj, name)

    def by_value(self, obj: Any, name: str | None) -> Reduction:
        if isinstance(obj, type):
            return reduce_class(obj, name)
        if isinstance(obj, types.FunctionType):
            return self._function(obj, name)
        settings = obj.cache_parameters()
        state = {key: value for key, value in vars(obj).items() if key != "cache_parameters"}
        arguments = (SCOPE, name, obj.__wrapped__, settings["maxsize"], settings["typed"])
        return stored.cached, arguments, state, None, None, stored.set_attributes

    def _function(self, function: types.FunctionType, name: str | None) -> Reduction:
        code, variables = function.__code__, function.__globals__
        contents = cell_contents(function)
        home: Any = sys.modules.get(variables.get("__name__", ""))
        used: tuple[Global, ...] = ()
        if getattr(home, "__dict__", None) is not variables or not naming.is_library(home.__name__):
            home = self.catalog.module(variables)
            used = self.catalog.globals(variables, facts(code).globals)
        values = [each.value for each in used] + [value for _, value in contents]
        submodules = _submodules(values, code)
        if self._open_classes:
            self._postponed += used
            used = ()
        package = variables.get("__package__") or None
        arguments = (SCOPE, name, code, home, package, function.__closure__)
        state = (_attributes(function), contents, *submodules, *used)
        return stored.function, arguments, state, None, None, stored.fill_function

    def _pass(self, mark: Mark) -> tuple[Global, ...]:
        """The globals that were postponed until the methods of their class were in place."""
        if self.by_name:
            return ()
        self._open_classes += 1 if mark.opens else -1
        if self._open_classes:
            return ()
        due, self._postponed = tuple(self._postponed), []
        return due

    def _module(self, module: types.ModuleType) -> Reduction:
        if not naming.is_script(module.__name__):
            return stored.module, (module.__name__,)
        variables = vars(module)
        used = self.catalog.globals(variables, [key for key in variables if key[:2] != "__"])
        arguments = (SCOPE, self.catalog.module(variables))
        return stored.script_module, arguments, used, None, None, stored.same


def cell_contents(function: types.FunctionType) -> tuple[tuple[int, Any], ...]:
    contents = []
    for index, cell in enumerate(function.__closure__ or ()):
        try:
            contents.append((index, cell.cell_contents))
        except ValueError:  # not assigned yet
            continue
    return tuple(contents)


def _attributes(function: types.FunctionType) -> tuple[tuple[str, Any], ...]:
    """Those that differ from what its code and globals give a new function."""
    code = function.__code__
    found: list[tuple[str, Any]] = [("__doc__", function.__doc__)]
    for key, usual in (
        ("__name__", code.co_name),
        ("__qualname__", code.co_qualname),
        ("__module__", function.__globals__.get("__name__")),
    ):
        if getattr(function, key) != usual:
            found.append((key, getattr(function, key)))
    for key in ("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"):
        if value := getattr(function, key):
            found.append((key, value.copy() if type(value) is dict else value))
    return tuple(found)


def _submodules(values: list[Any], code: types.CodeType) -> list[object]:
    """The loaded submodules that code may reach as attributes, as in `scipy.optimize.root`."""
    packages = [value.__name__ for value in values if type(value) is types.ModuleType]
    local, installed = [], []
    for package in packages:
        for attribute in facts(code).names:
            name = f"{package}.{attribute}"
            if sys.modules.get(name) is not None and name not in packages:
                packages.append(name)
                if naming.is_library(name):
                    installed.append(Step(stored.module, name))
                else:
                    local.append(sys.modules[name])
    # Libraries load their submodules lazily, so which are there depends on the process.
    return [Unkeyed(installed), *local] if packages else []


def _reduce_other(obj: Any) -> Any:
    kind = type(obj)
    if kind is types.CodeType:
        return marshal.loads, (facts(obj).data,)
    if kind is types.CellType:
        return stored.cell, ()  # the functions that share it fill it
    if kind is types.MethodType:
        found = getattr(obj.__self__, getattr(obj, "__name__", ""), None)
        if type(found) is kind and found == obj:
            return NotImplemented
        return kind, (obj.__func__, obj.__self__)
    if issubclass(kind, BaseException):
        return reduce_error(obj)
    if (place := _place_of_singleton(obj)) is not None:
        return stored.attribute, place
    if kind is functools.cached_property:
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind in _WEAK_TABLES:
        return kind, (dict(obj),)
    if kind.__module__ == "typing":
        return _reduce_annotation(obj)
    if kind.__module__ in _ODD_MODULES and kind not in _NOT_ODD:
        import cloudpickle

        if kind in cloudpickle.Pickler.dispatch_table:
            return cloudpickle.Pickler.dispatch_table[kind](obj)
    return NotImplemented


def _place_of_singleton(obj: Any) -> tuple[str, str] | None:
    kind = type(obj)
    if obj is sys.stdout or obj is sys.stderr:
        return "sys", "stdout" if obj is sys.stdout else "stderr"
    if kind.__module__ == "dataclasses":  # its markers, such as MISSING, are compared by identity
        markers = vars(sys.modules["dataclasses"]).items()
        return next((("dataclasses", key) for key, value in markers if value is obj), None)
    place = _GENERATORS.get(kind.__name__)
    if place is not None and place[0] in sys.modules and stored.attribute(*place) is obj:
        return place
    return None


def _reduce_annotation(obj: Any) -> Any:
    kind: Any = type(obj)
    if kind.__name__ not in ("TypeVar", "ParamSpec", "TypeVarTuple", "NewType", "TypeAliasType"):
        return NotImplemented
    if naming.is_importable(obj):
        return NotImplemented
    if kind is typing.TypeVar:
        options = ("bound", "covariant", "contravariant")
        make = functools.partial(kind, **{key: getattr(obj, f"__{key}__") for key in options})
        return make, (obj.__name__, *obj.__constraints__)
    if kind is typing.NewType:
        return kind, (obj.__name__, obj.__supertype__)
    if kind.__name__ == "TypeAliasType":
        return kind, (obj.__name__, typing.Any)  # its value may refer to itself
    return kind, (obj.__name__,)


def reduce_error(error: BaseException) -> Any:
    """Unless its class says how, an exception is rebuilt from its `args` and attributes."""
    kind = type(error)
    for hook in ("__reduce__", "__reduce_ex__", "__setstate__"):
        if isinstance(getattr(kind, hook), types.FunctionType):
            return NotImplemented
    arguments, attributes = error_state(error)
    return stored.error, (kind, arguments), attributes, None, None, stored.set_attributes


def error_state(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
    base: Any = next(each for each in type(error).__mro__ if each in _BUILTIN_ERRORS)
    _, arguments, *state = base.__reduce__(error)
    attributes = dict(state[0] or {}) if state else {}
    with_slots = object.__getstate__(error)
    if isinstance(with_slots, tuple):
        attributes |= with_slots[1]
    return arguments, attributes
