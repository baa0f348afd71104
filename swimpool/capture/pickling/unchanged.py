"""Proves cheaply that a function would be captured just as it was before.

That is possible when all that it reaches is immutable, or is sent by name. The witness lists those
objects, and if the very same ones are found again, so is the pickle.
"""

import operator
import sys
import types
from typing import Any

from swimpool.capture import naming
from swimpool.capture.limits import LARGE_BYTES
from swimpool.capture.pickling.annotations import annotations_of
from swimpool.capture.pickling.bytecode import cell_contents, facts
from swimpool.capture.pickling.steps import ATOMS, NUMBERS, Portable

MAX_OBJECTS = 512
_ABSENT = object()


def witness(function: object, *others: object) -> list[object] | None:
    """None if the function, or one of the others, reaches something that could change unnoticed."""
    found: list[object] = []
    walked: set[int] = set()
    waiting: list[Any] = [function, *others]
    for value in waiting:
        kind = type(value)
        if kind in NUMBERS or value is _ABSENT or (kind in ATOMS and len(value) < LARGE_BYTES):
            continue
        if kind is types.FunctionType or kind is type:
            found.append(top_level := naming.is_top_level(value))
            if top_level and not naming.is_script(value.__module__):
                continue
            if kind is type:
                return None
            if id(value) not in walked:
                walked.add(id(value))
                found += (value.__code__, value.__globals__)
                waiting += _reached(value)
        elif kind is tuple:
            waiting += value[:MAX_OBJECTS]
        elif kind is types.ModuleType:
            name = value.__name__  # a local package may have submodules that travel by value
            if not naming.is_library(name) and (
                naming.is_script(name) or "__path__" in vars(value)
            ):
                return None
        elif issubclass(kind, Portable):
            if not value._is_constant:
                return None
        elif kind is not types.BuiltinFunctionType or type(value.__self__) is not types.ModuleType:
            return None
        if len(waiting) > MAX_OBJECTS:
            return None
    return found + waiting


def are_identical(then: list[object], now: list[object]) -> bool:
    return len(then) == len(now) and all(map(operator.is_, then, now))


def surroundings() -> tuple[int, list[str]]:
    """What else a capture depends on: which submodules are loaded, and where others are found."""
    return len(sys.modules), sys.path.copy()


def _reached(function: types.FunctionType) -> list[object]:
    variables = function.__globals__
    reached: list[object] = [
        variables.get(key, _ABSENT) for key in facts(function.__code__).globals
    ]
    reached += (function.__name__, function.__qualname__, function.__module__, function.__doc__)
    reached += (function.__defaults__, variables.get("__name__"), variables.get("__package__"))
    for table in (function.__kwdefaults__, annotations_of(function), function.__dict__):
        reached.append(len(table or ()))
        if table:
            reached += (*table, *table.values())
    for index, value in cell_contents(function):
        reached += (index, value)
    return reached
