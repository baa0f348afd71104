"""A class by value.

It is rebuilt in stages: an empty class, its methods, the globals that they use, its other
attributes. Those globals and attributes may hold instances, which need the methods to be made
and hashed.
"""

import abc
import enum
import types
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling import class_rules
from swimpool.capture.pickling.annotations import DEFERRED, DEFERRED_KEYS, annotations_of
from swimpool.capture.pickling.libraries import pydantic
from swimpool.capture.pickling.steps import ATOMS, SCOPE, Mark, Plan, Reduction, Step, Unkeyed

_IN_BODY = ("__slots__", "__orig_bases__")
_REMADE = frozenset({"__module__", "_abc_impl", "__slotnames__", *_IN_BODY, *DEFERRED_KEYS})
_INCIDENTAL = ("__firstlineno__", "__static_attributes__")
_SLOT_TYPES = (types.MemberDescriptorType, types.GetSetDescriptorType)
_ENUM_SETTINGS = ("_missing_", "_boundary_", "_numeric_repr_")
_SET_BY_ENUM = ("_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_")  # in a member


def reduce_class(cls: type, name: str | None) -> Reduction:
    body = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    body |= {key: vars(cls)[key] for key in _IN_BODY if key in vars(cls)}
    pydantic.complete(cls)
    plan = Plan(name, type(cls), body, own_attributes(cls))
    class_rules.amend(cls, plan)
    if plan.recipe is not None:
        return stored.made_class, (SCOPE, name, plan.recipe)
    bases = () if type(cls).__name__ == "_TypedDictMeta" else cls.__bases__
    arguments: tuple[Any, ...] = (SCOPE, name, plan.meta, bases, plan.body)
    make = plan.make
    if isinstance(cls, enum.EnumType):
        make, arguments = stored.enum_class, (*arguments, _members(cls))

    early: dict[str, Any] = {}
    late: dict[str, Any] = {}
    for key, value in plan.attributes.items():
        is_early = key.startswith("__") or type(value) in ATOMS or hasattr(type(value), "__get__")
        (early if is_early else late)[key] = Unkeyed(value) if _is_incidental(cls, key) else value
    if cls.__name__ != cls.__qualname__.rpartition(".")[2]:
        early["__name__"] = cls.__name__
    stages = (
        Mark(opens=True),
        Step(stored.fill_class, SCOPE, cls, early),
        *plan.registrations,
        Mark(opens=False),
        Step(stored.fill_class, SCOPE, cls, late, _virtual_subclasses(cls)),
    )
    return make, arguments, stages, None, None, stored.same


def own_attributes(cls: type) -> dict[str, Any]:
    """What a class holds, less what making it anew brings back and what Python caches in it."""
    attributes = dict(vars(cls))
    if DEFERRED:
        attributes["__annotations__"] = annotations_of(cls)
    return {
        key: value
        for key, value in attributes.items()
        if key not in _REMADE
        and not (isinstance(value, _SLOT_TYPES) and value.__objclass__ in (cls, object))
        and not (key == "__annotations__" and not value)
        and not (isinstance(cls, enum.EnumType) and _is_enum_machinery(cls, key))
    }


def _is_incidental(cls: type, key: str) -> bool:
    if key == "__doc__" and "__dataclass_fields__" in vars(cls):
        return (cls.__doc__ or "").startswith(cls.__name__ + "(")  # generated, and shows addresses
    return key in _INCIDENTAL


def _is_enum_machinery(cls: Any, key: str) -> bool:
    if key in cls.__members__:
        return True
    if key in ("__new__", "__new_member__"):
        return bool(cls.__members__) or key == "__new__"
    return key[0] == key[-1] == "_" and key[:2] != "__" and key not in _ENUM_SETTINGS


def _members(cls: Any) -> list[tuple[str, Any, tuple[Any, ...], dict[str, Any]]]:
    members = []
    mixin = cls._member_type_
    for name, member in cls.__members__.items():
        if mixin.__new__ is object.__new__:
            arguments = ()
        elif hasattr(mixin, "__getnewargs__"):
            arguments = mixin.__getnewargs__(member)
        else:
            arguments = mixin.__reduce__(member._value_)[1]
        state = {key: value for key, value in vars(member).items() if key not in _SET_BY_ENUM}
        members.append((name, member._value_, arguments, state))
    return members


def _virtual_subclasses(cls: type) -> frozenset[type]:
    if not isinstance(cls, abc.ABCMeta):
        return frozenset()
    registry = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
    return frozenset(filter(None, (reference() for reference in registry)))
