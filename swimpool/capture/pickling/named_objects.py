"""Objects whose `__reduce__` returns a name, such as sentinels and the wrappers of decorators.

A worker cannot look up a name in the script. So these objects travel as the script's functions do:
the function's pickle holds each one by value, and arguments and results refer to it by name.
"""

import copyreg
import pickle
import types
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling.annotations import annotations_of
from swimpool.capture.pickling.steps import SCOPE, Reduction, Step

_IMMUTABLE_TYPE = 1 << 8  # a flag that no class written in Python has
_IMMUTABLE = (int, float, str, bytes, tuple)
_CONTAINERS = (list, dict, set, frozenset)


def can_rebuild(obj: object) -> bool:
    """False for an object that keeps its state in compiled code."""
    return _native_base(obj) in (object, *_IMMUTABLE, *_CONTAINERS)


def reduce_object(obj: object, name: str | None, attributes: dict[str, Any]) -> Reduction:
    """The object is made without running its constructor, and then gets the attributes."""
    base = _native_base(obj)
    if not can_rebuild(obj):
        raise pickle.PicklingError(
            f"this {type(obj).__name__} is pickled only as its name, {name}, and workers do not "
            "run the script. Move it to a module that the script imports."
        )
    if base is object:
        made = Step(object.__new__, type(obj))
    else:
        content = base.__getnewargs__(obj)[0] if base in _IMMUTABLE else base(obj)
        made = Step(copyreg._reconstructor, type(obj), base, content)  # type: ignore[attr-defined]
    return stored.made_class, (SCOPE, name, made), attributes, None, None, stored.set_attributes


def attributes_of(obj: Any) -> dict[str, Any]:
    """Its `__dict__` and its slots, with a wrapper's deferred annotations evaluated."""
    state: Any = object.__getstate__(obj)
    own, slots = state if type(state) is tuple else (state, {})
    attributes = {**(own or {}), **slots}
    if attributes.pop("__annotate__", None):
        attributes["__annotations__"] = annotations_of(obj.__wrapped__)
    return attributes


def _native_base(obj: object) -> Any:
    """The first of its classes that is implemented in C."""
    return next(
        base
        for base in type(obj).__mro__
        if type(vars(base).get("__new__")) is types.BuiltinFunctionType
        or base.__flags__ & _IMMUTABLE_TYPE
    )
