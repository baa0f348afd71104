"""The parts of a module's variables that can be named by a path, and assigned one by one.

Dicts, short lists, and the user's own classes, instances and functions are taken apart, so that one
changed entry can be sent without its neighbours, which may be a host's name or a lock.
"""

import collections
import copyreg
import enum
import gc
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from swimpool.capture import naming
from swimpool.capture.pickling.bytecode import cell_contents, is_singledispatch
from swimpool.capture.pickling.steps import ATOMS

MAX_MEMBERS = 256  # a larger container is not taken apart

DICTS = (dict, collections.defaultdict, collections.OrderedDict)
_NAMESPACES = ("SimpleNamespace", "Namespace")
_FUNCTION_PARTS = ("__defaults__", "__kwdefaults__")
_CASES = "registry"  # of a `singledispatch` function
READ_ONLY = ("__class__", "__bases__")

Path = tuple[Any, ...]


class Absent:
    """The value of a member that has been deleted."""


class Change(NamedTuple):
    """From a module, `path` leads through members to one that is to get `value`.

    With no path, it is enough to import the module, which makes the change.
    """

    module: str
    path: Path
    value: Any

    def packed(self) -> tuple[str, Path, tuple[Any, ...]]:
        return self.module, self.path, () if self.value is Absent else (self.value,)

    def __str__(self) -> str:
        keys = (f".{k}" if str(k).isidentifier() else f"[{k!r}]" for k in self.path)
        return self.module + "".join(keys)


def members(value: Any) -> dict[Any, Any] | None:
    """Its parts by name or number, or None if it is not taken apart."""
    kind = type(value)
    if kind in DICTS:
        is_small = len(value) <= MAX_MEMBERS and ATOMS.issuperset(map(type, value))
        return {**value} if is_small else None
    if kind is list or kind is tuple:
        return dict(enumerate(value)) if len(value) <= MAX_MEMBERS else None
    if kind is types.FunctionType:
        if is_singledispatch(value) and not naming.is_library(str(value.__module__)):
            return {"__wrapped__": value.__wrapped__, _CASES: _cases(value)}
        if naming.is_library(str(value.__globals__.get("__name__"))):
            return None
        parts: dict[Any, Any] = {
            key: part for key in _FUNCTION_PARTS if (part := getattr(value, key))
        }
        return {**parts, **vars(value), **dict(cell_contents(value))}
    if issubclass(kind, type):
        return None if naming.is_library(str(value.__module__)) else _class_members(value)
    if _is_plain_instance(kind) and len(attributes(value)) <= MAX_MEMBERS:
        return {"__class__": kind, **attributes(value)}
    return None


def attributes(value: object) -> Mapping[Any, Any]:
    """Its `__dict__`, without waking a lazy module or asking a proxy for what it stands for."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return found if isinstance(found, dict | types.MappingProxyType) else {}


def variables(module: types.ModuleType) -> dict[str, Any]:
    return {
        key: value
        for key, value in {**attributes(module)}.items()
        if type(key) is str and not key[:2] == key[-2:] == "__"
    }


def member(holder: Any, key: Any) -> Any:
    if type(holder) in (*DICTS, list, tuple):
        return holder.get(key, Absent) if isinstance(holder, dict) else holder[key]
    if type(key) is int:
        return dict(cell_contents(holder)).get(key, Absent)
    if key in (*READ_ONLY, *_FUNCTION_PARTS):
        return getattr(holder, key)
    if key == _CASES and is_singledispatch(holder):
        return _cases(holder).copy()
    return vars(holder).get(key, Absent)


def assign(holder: Any, key: Any, value: Any) -> None:
    if key == _CASES and is_singledispatch(holder):
        _cases(holder).clear()
        for kind, case in value.items():
            holder.register(kind, case)
    elif isinstance(holder, type) or (isinstance(holder, types.FunctionType) and type(key) is str):
        if value is not Absent:
            setattr(holder, key, value)
        elif member(holder, key) is not Absent:
            delattr(holder, key)
    elif isinstance(holder, types.FunctionType):
        (holder.__closure__ or ())[key].cell_contents = value
    else:
        table = holder if type(holder) in (*DICTS, list) else vars(holder)
        if value is Absent:
            table.pop(key, None)
        else:
            table[key] = value


def _cases(function: Any) -> dict[type, Any]:
    cases: dict[type, Any] = gc.get_referents(function.registry)[0]  # which is a read-only view
    return cases


def _class_members(cls: type) -> dict[Any, Any]:
    """A class's bases and attributes, except what Python and libraries keep there."""
    is_enum = isinstance(cls, enum.EnumType)
    return {"__bases__": cls.__bases__} | {
        key: value
        for key, value in vars(cls).items()
        if type(value) is types.FunctionType
        or not (key[:2] == "__" or key == "_abc_impl" or (is_enum and key[0] == "_"))
    }


def _is_plain_instance(kind: Any) -> bool:
    if naming.is_library(str(kind.__module__)):
        return kind.__name__ in _NAMESPACES
    return bool(
        kind.__new__ is object.__new__
        and kind.__getstate__ is object.__getstate__
        and kind.__dictoffset__
        and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
    )
