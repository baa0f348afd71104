"""Objects of the standard library that `pickle` refuses, or would rebuild wrongly.

cloudpickle supplies the reducers for odd built-in types.
"""

import builtins
import functools
import marshal
import sys
import types
import weakref
from typing import Any

from swimpool.capture import sentinels, stored
from swimpool.capture.pickling.annotations import reduce_annotation
from swimpool.capture.pickling.bytecode import facts
from swimpool.capture.pickling.class_rules import forget_cached_hash
from swimpool.capture.pickling.lazy_imports import LAZY_IMPORT, reduce_lazy_import
from swimpool.capture.pickling.libraries.pydantic import is_model, reduce_pydantic

_BUILTIN_ERRORS = frozenset(
    kind
    for kind in vars(builtins).values()
    if isinstance(kind, type) and issubclass(kind, BaseException)
)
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


def reduce_standard(obj: Any) -> Any:
    kind = type(obj)
    if kind is object and (name := sentinels.name_of(obj)):
        return stored.sentinel, name
    if kind is types.CodeType:
        return marshal.loads, (facts(obj).data,)
    if kind is types.CellType:
        return stored.cell, ()  # the functions that share it fill it
    if kind is types.MethodType:
        found = getattr(obj.__self__, getattr(obj, "__name__", ""), None)
        # A schema may hold a model's method before the model has been filled.
        if type(found) is kind and found == obj and not is_model(obj.__self__):
            return NotImplemented
        return kind, (obj.__func__, obj.__self__)
    if issubclass(kind, BaseException):
        return _reduce_error(obj)
    if (place := _place_of_singleton(obj)) is not None:
        return stored.attribute, place
    if kind is functools.cached_property:
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind is functools.partialmethod and sys.version_info >= (3, 14):
        return object.__new__, (kind,), vars(obj)
    if kind in _WEAK_TABLES:
        return kind, (dict(obj),)
    if kind is LAZY_IMPORT:
        return reduce_lazy_import(obj)
    if kind.__module__ in ("typing", "typing_extensions", "annotationlib"):
        return reduce_annotation(obj)
    if str(kind.__module__).startswith(("pydantic.", "pydantic_core.")):
        return reduce_pydantic(obj)
    if kind.__module__ in _ODD_MODULES and kind not in _NOT_ODD:
        import cloudpickle

        if kind in cloudpickle.Pickler.dispatch_table:
            return cloudpickle.Pickler.dispatch_table[kind](obj)
    forget_cached_hash(obj)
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


def _reduce_error(error: BaseException) -> Any:
    """Unless its class says how, an exception is rebuilt from its `args` and attributes."""
    kind = type(error)
    for hook in ("__reduce__", "__reduce_ex__", "__setstate__"):
        if isinstance(getattr(kind, hook), types.FunctionType):
            return NotImplemented
    if getattr(kind.__reduce__, "__objclass__", None) not in _BUILTIN_ERRORS:
        return NotImplemented  # an extension's, such as pydantic's ValidationError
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
