"""JAX's transformed functions. A jitted one is compiled once in a worker, however it arrives."""

import sys
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling import naming
from swimpool.capture.pickling.libraries import Rule, imported
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import Reduction, Unkeyed
from swimpool.capture.stored import libraries as rebuild


def _is_importable(function: Any) -> bool:
    return hasattr(function, "__qualname__") and naming.is_importable(function)


def _jit(function: Any, reducer: Reducer) -> Reduction:
    if _is_importable(function):
        return imported(function.__module__, function.__qualname__)
    token = Unkeyed(reducer.token(function))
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


def _custom_vjp(function: Any, _: Reducer) -> Reduction:
    if _is_importable(function):
        return imported(function.__module__, function.__qualname__)
    return object.__new__, (type(function),), vars(function)


RULES = {
    "PjitFunction": Rule(_jit, _jit_key, first_key=_first_jit_key),
    "custom_vjp": Rule(_custom_vjp),
}
