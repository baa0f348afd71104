"""Annotations, type variables and aliases.

From Python 3.14 on, annotations are evaluated when somebody first asks for them. They travel
evaluated, as on earlier versions, with a forward reference for any name that is not defined.
"""

import functools
import importlib
import sys
import typing
from typing import Any

from swimpool.capture import naming, stored

DEFERRED = sys.version_info >= (3, 14)
# Where a class keeps its deferred annotations, and their values once they have been asked for.
DEFERRED_KEYS = ("__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__")

_STARS = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}


def annotations_of(definition: Any) -> dict[str, Any]:
    try:
        return definition.__annotations__  # type: ignore[no-any-return]
    except Exception:  # such as a name that is imported only under TYPE_CHECKING
        library = importlib.import_module("annotationlib")
        return dict(library.get_annotations(definition, format=library.Format.FORWARDREF))


def reduce_annotation(obj: Any) -> Any:
    """An object of `typing`, `typing_extensions` or `annotationlib`."""
    kind: Any = type(obj)
    if DEFERRED and kind.__name__ == "ForwardRef":  # without the namespaces that it was made in
        make = functools.partial(
            kind,
            module=obj.__forward_module__,
            is_class=obj.__forward_is_class__,
            owner=obj.__owner__ if isinstance(obj.__owner__, type) else None,
        )
        state = {"__extra_names__": obj.__extra_names__}
        return make, (obj.__forward_arg__,), state, None, None, stored.set_attributes
    if kind.__name__ not in (*_STARS, "NewType", "TypeAliasType") or naming.is_importable(obj):
        return NotImplemented
    if kind is typing.NewType:
        return kind, (obj.__name__, obj.__supertype__)
    if kind.__name__ == "TypeAliasType":
        return _reduce_alias(obj)
    if getattr(obj, "__infer_variance__", False) and obj.__module__ == "typing":
        return _reduce_type_parameter(obj)
    options = ("bound", "covariant", "contravariant") if kind is typing.TypeVar else ()
    settings = {key: getattr(obj, f"__{key}__") for key in options}
    if sys.version_info >= (3, 13) and obj.has_default():
        settings["default"] = obj.__default__
    make = functools.partial(kind, **settings) if settings else kind
    return make, (obj.__name__, *getattr(obj, "__constraints__", ()))


def _reduce_alias(alias: Any) -> Any:
    kind: Any = type(alias)
    if kind.__module__ == "typing_extensions":  # whose value cannot refer back to it
        make = functools.partial(kind, type_params=alias.__type_params__)
        return make, (alias.__name__, alias.__value__)
    parameters = ", ".join(map(_declared, alias.__type_params__))
    head = f"{alias.__name__}[{parameters}]" if parameters else alias.__name__
    values = {"value": _evaluated(alias, "__value__"), "parameters": alias.__type_params__}
    return _declaration(f"type {head} = _rebound({alias.__name__})", alias, values)


def _reduce_type_parameter(parameter: Any) -> Any:
    """One that was declared in brackets, as in `class Node[T: Node]`."""
    text, values = _declared(parameter), {}
    if (bound := _evaluated(parameter, "__bound__")) is not None:
        values["bound"] = bound
        text += ": _values['bound']"
    elif type(constraints := _evaluated(parameter, "__constraints__")) is tuple and constraints:
        values["constraints"] = constraints
        text += ": (*_values['constraints'],)"
    if sys.version_info >= (3, 13) and parameter.has_default():
        values["default"] = _evaluated(parameter, "__default__")
        text += " = _values['default']"
    statement = f"def _owner[{text}](): pass\n{parameter.__name__}, = _owner.__type_params__"
    return _declaration(statement, parameter, values)


def _declaration(statement: str, obj: Any, values: dict[str, Any]) -> Any:
    """The values may refer back to `obj`, so they arrive after it has been declared."""
    later: dict[str, Any] = {}
    arguments = (statement, obj.__name__, obj.__module__, later)
    return stored.declared, arguments, (later, values), None, None, stored.fill_declared


def _declared(parameter: Any) -> str:
    return f"{_STARS[type(parameter).__name__]}{parameter.__name__}"


def _evaluated(obj: object, attribute: str) -> Any:
    try:
        return getattr(obj, attribute, None)
    except NameError as error:  # a name that is imported only under TYPE_CHECKING
        return typing.ForwardRef(error.name or "object")
