"""Which objects a function cannot tell from an equal copy."""

import enum
import types
from typing import Any

from swimpool.capture import naming
from swimpool.capture.pickling.functions import CACHED_FUNCTION
from swimpool.capture.pickling.libraries import rule_for
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.steps import ATOMS, Global, Mark, Step, Unkeyed

_VALUE_TYPES = ATOMS | {
    *(tuple, frozenset, range, slice, type(...), type(NotImplemented)),
    *(types.BuiltinFunctionType, types.MethodType, types.CodeType, types.MappingProxyType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType),
    *(types.GenericAlias, types.UnionType, Step, Global, Mark, Unkeyed, Handle),
}
_VALUE_MODULES = frozenset(
    {"datetime", "decimal", "fractions", "pathlib", "pathlib._local", "re", "typing", "uuid"}
    | {"annotationlib", "logging", "numpy.dtypes", "zoneinfo"}
)
_NUMPY_VALUES = ("number", "bool", "bool_", "datetime64", "character", "dtype", "ufunc")


def is_value(obj: Any) -> bool:
    """True if it does not matter whether two references lead to this object or to two like it.

    Only the object itself is judged: a tuple is a value even if it holds a list.
    """
    kind = type(obj)
    if kind in _VALUE_TYPES:
        return True
    if kind is types.FunctionType or kind is CACHED_FUNCTION:
        return naming.is_top_level(obj)
    if issubclass(kind, type | types.ModuleType | enum.Enum):
        return True
    if issubclass(kind, tuple):
        return not hasattr(obj, "__dict__")
    if kind.__module__ == "numpy":
        return any(base.__name__ in _NUMPY_VALUES for base in kind.__mro__)
    if kind.__name__ == "TypeAliasType":  # it may refer to itself
        return False
    return kind.__module__ in _VALUE_MODULES or rule_for(kind).is_value
