"""pydantic's classes and validators.

A model travels with the schema that the script built, so that a worker need not resolve its
annotations again. The schema is also what its fingerprint rests on, less the addresses in it.
"""

import operator
import sys
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling.steps import Plan, Step, Unkeyed, keyed_as

_USERS_VALUES = ("default", "expected", "members", "custom_error_context")


def is_model(cls: object) -> bool:
    """Whether it is a model or a dataclass of pydantic's."""
    return isinstance(cls, type) and "__pydantic_decorators__" in vars(cls)


def complete(cls: Any) -> None:
    """Resolve its forward references now, as its first use would."""
    if is_model(cls) and not cls.__pydantic_complete__:
        if hasattr(cls, "model_rebuild"):
            cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
        else:
            rebuild = sys.modules["pydantic.dataclasses"].rebuild_dataclass
            rebuild(cls, raise_errors=False, _parent_namespace_depth=0)


def amend_class(_: Any, cls: Any, plan: Plan) -> None:
    if not is_model(cls):
        return
    plan.unkey("__pydantic_core_schema__", "__pydantic_decorators__", "__signature__")
    generic = plan.attributes.get("__pydantic_generic_metadata__")
    if generic is None:  # a dataclass
        return
    plan.make = stored.bare_class
    plan.attributes["__pydantic_setattr_handlers__"] = {}  # a cache
    plan.attributes["__pydantic_parent_namespace__"] = None  # the locals around its definition
    if generic["origin"] and plan.name is None:  # such as Box[int], first used by a call
        plan.recipe = Step(operator.getitem, generic["origin"], generic["args"])
    elif generic["origin"]:
        plan.registrations.append(
            Step(stored.register_model, cls, generic["origin"], generic["args"])
        )


def reduce_pydantic(obj: Any) -> Any:
    """An object of pydantic's own classes."""
    kind = type(obj)
    if kind.__name__ in ("SchemaValidator", "SchemaSerializer"):
        make, (schema, *options) = obj.__reduce__()
        return make, (_Schema().copy(schema), *options)
    if kind.__name__ == "TypeAdapter":
        obj.rebuild(raise_errors=False, _parent_namespace_depth=0)
        state = vars(obj) | {"core_schema": Unkeyed(obj.core_schema)}
        return object.__new__, (kind,), state, None, None, stored.set_attributes
    if kind.__name__ == "ValidateCallWrapper":
        if not obj.__pydantic_complete__:
            obj._create_validators()
        # The other slots served to make the validators, and hold all of the script's globals.
        state = {key: getattr(obj, key) for key in kind.__slots__ if "pydantic" in key}
        return object.__new__, (kind,), state, None, None, stored.set_attributes
    if kind.__name__ == "ModelPrivateAttr":  # have it work out now what it would at its first use
        getattr(obj, "default_factory_takes_validated_data", None)
    return NotImplemented


class _Schema:
    """Copies a schema. In fingerprints, its references are numbered in the order of first use."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._copies: dict[int, dict[Any, Any]] = {}

    def copy(self, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(self.copy, node))
        if type(node) is not dict:
            return node
        if id(node) not in self._copies:
            is_schema = type(node.get("type")) is str  # or else its keys are the names of fields
            self._copies[id(node)] = {
                key: self._entry(key, value) if is_schema else self.copy(value)
                for key, value in node.items()
            }
        return self._copies[id(node)]

    def _entry(self, key: str, value: Any) -> Any:
        if key in ("ref", "schema_ref"):
            return keyed_as(value, self._numbers.setdefault(value, len(self._numbers)))
        if key == "metadata":  # for JSON schemas, and derived from the fields
            return Unkeyed(value)
        return value if key in _USERS_VALUES else self.copy(value)
