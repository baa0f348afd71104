"""JAX's transformed functions, and the classes that the script has registered as pytrees.

A jitted function is compiled once in a worker, however it arrives. A class is registered again.
"""

import gc
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling.libraries import Pickler, Rule, imported
from swimpool.capture.pickling.steps import Plan, Reduction, Step, Unkeyed
from swimpool.capture.stored import libraries as rebuild


def _is_importable(function: Any) -> bool:
    return hasattr(function, "__qualname__") and naming.is_importable(function)


def _jit(function: Any, pickler: Pickler) -> Reduction:
    if _is_importable(function):
        return imported(function.__module__, function.__qualname__)
    token = Unkeyed(pickler.token(function))
    state = (token, function.__getstate__(), dict(vars(function)))
    return rebuild.jax_function, (token, type(function)), state, None, None, rebuild.jax_fill


def _jit_key(function: Any) -> Any:
    """Without the file and the line at which it was made."""
    if _is_importable(function):
        return NotImplemented
    options = function._jit_info._asdict()
    del options["fun_sourceinfo"], options["fun_signature"]
    return stored.same, (function._fun, options, sys.modules["jax"])


def _first_jit_key(function: Any) -> Any:
    if _is_importable(function) and not naming.is_library(function.__module__):
        return NotImplemented
    return function.__reduce_ex__(4)


def _custom_vjp(function: Any, _: Pickler) -> Reduction:
    if _is_importable(function):
        return imported(function.__module__, function.__qualname__)
    return object.__new__, (type(function),), vars(function)


def amend_class(trees: Any, cls: Any, plan: Plan) -> None:
    if entry := getattr(trees, "_registry", {}).get(cls):
        call = _registration(trees, cls, entry.to_iter, entry.from_iter)
        plan.registrations.append(Step(stored.register_pytree, cls, *call))


def _registration(trees: Any, cls: Any, flatten: Any, unflatten: Any) -> tuple[Any, ...]:
    """The name of a function of `jax.tree_util`, and its arguments after the class."""
    made_by_jax = getattr(flatten, "__module__", None) == trees.__name__
    given = inspect.getclosurevars(flatten).nonlocals if made_by_jax else {}
    if "data_fields" in given:
        data, meta = given["data_fields"], given["meta_fields"]
        others = [key for key in getattr(cls, "__dataclass_fields__", ()) if key not in data + meta]
        return "register_dataclass", data, meta, others
    with_keys = given.get("flatten_with_keys") or getattr(cls, "tree_flatten_with_keys", None)
    if with_keys is None:  # JAX does not give this function back, so see which one it calls
        with_keys = _function_called(trees.default_registry.flatten_one_level_with_keys, cls)
        if with_keys is _function_called(flatten, cls):
            with_keys = None
    return "register_pytree_node", flatten, unflatten, with_keys


def _function_called(flatten: Callable[[object], object], cls: type) -> object:
    """The Python function that fails when `flatten` gets an instance with no attributes."""
    try:
        flatten(object.__new__(cls))
    except Exception as error:
        if called := error.__traceback__ and error.__traceback__.tb_next:
            for held in gc.get_referents(called.tb_frame):
                if type(held) is types.FunctionType and held.__code__ is called.tb_frame.f_code:
                    return held
    return None


RULES = {
    "PjitFunction": Rule(_jit, _jit_key, first_key=_first_jit_key),
    "custom_vjp": Rule(_custom_vjp),
}
