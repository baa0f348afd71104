"""A function by value: its code, its closure and the globals that it names."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from swimpool.capture import naming, stored
from swimpool.capture.pickling import lazy_imports, libraries
from swimpool.capture.pickling.annotations import annotations_of
from swimpool.capture.pickling.bytecode import cell_contents, facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.libraries import lambdified
from swimpool.capture.pickling.named_objects import attributes_of
from swimpool.capture.pickling.steps import ATOMS, SCOPE, Global, Reduction, Step, Unkeyed, keyed_as

CACHED_FUNCTION: type = type(functools.cache(len))


def is_definition(value: object) -> bool:
    """Whether it is a function or a class, which `pickle` saves as its qualified name."""
    kind = type(value)
    return kind is types.FunctionType or kind is CACHED_FUNCTION or issubclass(kind, type)


def reduce_function(
    function: types.FunctionType,
    name: str | None,
    catalog: Catalog,
    due: Callable[[tuple[Global, ...]], tuple[Global, ...]],
) -> Reduction:
    """`due` is told the function's globals, and returns those that are to be pickled with it."""
    code, variables = function.__code__, function.__globals__
    contents = cell_contents(function)
    if variables is vars(functools) and code.co_qualname.startswith("singledispatch."):
        contents = tuple((i, _unused(code.co_freevars[i], value)) for i, value in contents)
    home: Any = sys.modules.get(variables.get("__name__", ""))
    used: tuple[Global, ...] = ()
    if getattr(home, "__dict__", None) is not variables or not naming.is_library(home.__name__):
        home = catalog.module(variables)
        lazy_imports.import_globals(variables, facts(code).globals)
        used = catalog.globals(variables, facts(code).globals)
    values = [each.value for each in used] + [value for _, value in contents]
    package = variables.get("__package__") or None
    key, attributes = facts(code).key, _attributes(function)
    if code.co_name == lambdified.NAME and not libraries.keeps_first_keys():
        key, attributes = lambdified.without_serial_numbers(code, attributes)
    sent = code if key is code else keyed_as(code, key)
    arguments = (SCOPE, name, sent, home, package, function.__closure__)
    now = due(tuple(each for each in used if not _is_self_contained(each.value)))
    used = tuple(each for each in used if each in now or _is_self_contained(each.value))
    state = (attributes, contents, *_submodules(values, code), *used)
    return stored.function, arguments, state, None, None, stored.fill_function


def reduce_cached(wrapper: Any, name: str | None) -> Reduction:
    """A function under `functools.lru_cache`. It arrives with an empty cache."""
    settings = wrapper.cache_parameters()
    state = attributes_of(wrapper)
    del state["cache_parameters"]
    arguments = (SCOPE, name, wrapper.__wrapped__, settings["maxsize"], settings["typed"])
    return stored.cached, arguments, state, None, None, stored.set_attributes


def _is_self_contained(value: Any) -> bool:
    """Whether it surely holds nothing of the script's, and so need not wait for any class."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return value.__self__ is tuple or type(value.__self__) is types.ModuleType
    return kind in ATOMS or (kind is types.ModuleType and naming.is_library(value.__name__))


def _unused(name: str, value: Any) -> object:
    """A variable inside `functools.singledispatch`, without the traces of its use."""
    if name == "dispatch_cache":
        value.clear()
    return Unkeyed(value) if name == "cache_token" and value is not None else value


def _attributes(function: types.FunctionType) -> tuple[tuple[str, Any], ...]:
    """The attributes that a new function with the same code and globals would lack."""
    code = function.__code__
    found: list[tuple[str, Any]] = [("__doc__", function.__doc__)]
    for key, usual in (
        ("__name__", code.co_name),
        ("__qualname__", code.co_qualname),
        ("__module__", function.__globals__.get("__name__")),
    ):
        if getattr(function, key) != usual:
            found.append((key, getattr(function, key)))
    for key, value in (
        ("__defaults__", function.__defaults__),
        ("__kwdefaults__", function.__kwdefaults__),
        ("__annotations__", annotations_of(function)),
        ("__dict__", function.__dict__),
        ("__type_params__", getattr(function, "__type_params__", ())),
    ):
        if value:
            found.append((key, value.copy() if type(value) is dict else value))
    return tuple(found)


def _submodules(values: list[Any], code: types.CodeType) -> list[object]:
    """The loaded submodules that code may reach as attributes, as in `scipy.optimize.root`."""
    packages = [value.__name__ for value in values if type(value) is types.ModuleType]
    local, installed = [], []
    for package in packages:
        for attribute in facts(code).names:
            name = f"{package}.{attribute}"
            lazy_imports.import_submodule(name)
            if sys.modules.get(name) is not None and name not in packages:
                packages.append(name)
                if naming.is_library(name):
                    installed.append(Step(stored.module, name))
                else:
                    local.append(sys.modules[name])
    # Libraries load their submodules lazily, so which are there depends on the process.
    return [Unkeyed(installed), *local] if packages else []
