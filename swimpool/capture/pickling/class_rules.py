"""What libraries add to the script's classes, and how it gets to a worker.

Ordinarily a class is made empty by its metaclass and then given its attributes. That is not enough
where a library registers the class elsewhere, or fills it with caches, addresses and hashes of
strings. `RULES` has a function for each such library, which amends the plan.
"""

import copyreg
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling import libraries
from swimpool.capture.pickling.bytecode import is_singledispatch
from swimpool.capture.pickling.libraries import pydantic
from swimpool.capture.pickling.steps import Plan, Step, Unkeyed


def amend(cls: type, plan: Plan) -> None:
    for name, rule in RULES.items():
        if (library := sys.modules.get(name)) is not None:
            rule(library, cls, plan)


def _copyreg(_: Any, cls: type, plan: Plan) -> None:
    if reducer := copyreg.dispatch_table.get(cls):
        plan.registrations.append(Step(copyreg.pickle, cls, reducer))


def _ctypes(ctypes: Any, cls: Any, plan: Plan) -> None:
    if not issubclass(cls, ctypes.Array.__base__):  # the base of all its types
        return
    own = plan.attributes
    if "_length_" in own and "_type_" in own and cls._type_ * cls._length_ is cls:
        plan.recipe = Step(operator.mul, cls._type_, cls._length_)
    elif issubclass(cls, ctypes._Pointer) and ctypes.POINTER(cls._type_) is cls:
        plan.recipe = Step(ctypes.POINTER, cls._type_)
    elif "_argtypes_" in own and ctypes.CFUNCTYPE(cls._restype_, *cls._argtypes_) is cls:
        plan.recipe = Step(ctypes.CFUNCTYPE, cls._restype_, *cls._argtypes_)
    if type(cls).__module__ == "_ctypes":  # which does not export its metaclasses
        plan.meta = Step(type, cls.__base__)
    for key in ("_type_", "_length_", "_argtypes_", "_restype_", "_flags_", "_anonymous_"):
        if key in own:  # the metaclass wants these at once
            plan.body[key] = own.pop(key)
    if "_fields_" in own:  # these come later, since they may point back at the class
        plan.registrations.append(Step(stored.set_fields, cls, own.pop("_fields_")))
    for key in [key for key in own if type(own[key]).__name__ == "CField"]:
        del own[key]


def _attrs(_: Any, cls: type, plan: Plan) -> None:
    method = plan.attributes.get("__hash__")
    if type(method) is types.FunctionType and method.__code__.co_filename.startswith("<attrs "):
        plan.attributes["__hash__"] = Unkeyed(method)  # its code holds the hash of a string


def forget_cached_hash(instance: object) -> None:
    """Clears a hash that attrs has cached. It is not sent, but would show in the fingerprint."""
    if hasattr(type(instance), "__attrs_attrs__"):
        state = getattr(instance, "__dict__", {})
        if "_attrs_cached_hash" in state:
            state["_attrs_cached_hash"] = None


def _sympy(core: Any, cls: Any, plan: Plan) -> None:
    if not issubclass(cls, core.Basic):
        return
    reducer: Any = copyreg.dispatch_table.get(type(cls))
    if reducer:  # an undefined function, such as Function("f")
        make, (name, assumptions) = reducer(cls)
        plan.recipe = Step(make, name, dict(sorted(assumptions.items())))
    else:  # its assumptions are deduced in the order of a set
        plan.attributes = dict(sorted(plan.attributes.items()))
        plan.unkey("_explicit_class_assumptions", "default_assumptions", "_prop_handler")


def _singledispatch(_: Any, cls: type, plan: Plan) -> None:
    for function in _local_generic_functions(len(sys.modules)):
        if cls in function.registry:
            arguments = function, cls, function.registry[cls]
            plan.registrations.append(Step(stored.register_implementation, *arguments))


@functools.lru_cache(1)
def _local_generic_functions(_modules_loaded: int) -> list[Any]:
    """The singledispatch functions of local modules. The script's own carry their registry."""
    found = {
        naming.qualified(value): value
        for name, module in sys.modules.copy().items()
        if not (naming.is_library(name) or naming.is_script(name))
        for value in [*vars(module).values()]
        if is_singledispatch(value) and naming.is_importable(value)
    }
    return [found[name] for name in sorted(found)]


# Each rule gets the module under which it is listed, and applies only if that is loaded.
RULES: dict[str, Callable[[Any, Any, Plan], None]] = {
    "attr": _attrs,
    "cachetools._descriptor": lambda *args: libraries.load("cachetools").amend_class(*args),
    "copyreg": _copyreg,
    "ctypes": _ctypes,
    "functools": _singledispatch,
    "jax._src.tree_util": lambda *arguments: libraries.load("jax").amend_class(*arguments),
    "pydantic": pydantic.amend_class,
    "sympy.core": _sympy,
}
