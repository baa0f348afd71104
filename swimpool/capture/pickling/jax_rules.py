"""Classes that the script has registered as JAX pytrees are registered again in the worker."""

import gc
import types
from collections.abc import Callable
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling.steps import Plan, Step


def amend_class(trees: Any, cls: Any, plan: Plan) -> None:
    if entry := getattr(trees, "_registry", {}).get(cls):
        call = _registration(trees, cls, entry.to_iter, entry.from_iter)
        plan.registrations.append(Step(stored.register_pytree, cls, *call))


def _registration(trees: Any, cls: Any, flatten: Any, unflatten: Any) -> tuple[Any, ...]:
    """The name of a function of `jax.tree_util`, and its arguments after the class."""
    import inspect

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
