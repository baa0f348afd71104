"""Warnings about random generators whose copies would repeat each other's draws.

In the script, each call goes on where the last one left the generator. Workers get copies, which
all start from one state.
"""

import functools
import pickle
import sys
import types
from collections.abc import Collection
from typing import Any

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.bytecode import cell_contents
from swimpool.capture.pickling.large_values import Cutter
from swimpool.capture.pickling.steps import Global
from swimpool.capture.random_states import global_generators
from swimpool.stealing.ids import digest

MAX_PASSED = 256  # generators among recent arguments, whose states are remembered
MAX_PARTS = 64  # large values whose generators are remembered
MAX_TYPES = 1024

_CLASSES = {
    ("numpy", "Generator"),
    ("numpy", "RandomState"),
    ("random", "Random"),
    ("scipy", "QMCEngine"),
    ("torch", "Generator"),
}
_HOLDERS = ("BaseEstimator", "rv_generic")  # library classes whose subclasses count as theirs
_ADVICE = (
    "Give each call a generator of its own, as in pool.map(f, xs, rng.spawn(len(xs))), or pass "
    "each a seed and make the generator inside the call."
)


def is_generator(value: object) -> bool:
    """Whether it is a random generator that travels as a copy. The global ones do not."""
    kind: type = type(value)
    return _is_generator_type(kind) and id(value) not in map(id, global_generators().values())


def warn_of_captured(path: str) -> None:
    notices.warn(
        f"the function uses a random generator of the script's ({path}). Each worker gets a copy "
        f"in the same state, so calls will repeat each other's random numbers. {_ADVICE}",
        "captured generator",
    )


def check_function(cutter: Cutter) -> None:
    """Warn if the function that `cutter` has pickled captures a generator."""
    groups = [cutter.contents.values(), *(part.contents.values() for part in cutter.parts.values())]
    found = {id(each): each for group in groups for each in _generators(group)}
    if not found:
        return
    names = [name for name, value in _variables(cutter.contents.values()) if id(value) in found]
    # Several that are held by lists or objects are most likely one for each call.
    if names or len(found) == 1:
        warn_of_captured(names[0] if names else f"a {type(found.popitem()[1]).__name__}")


class Passed:
    """Notices when one generator, in one state, is among the arguments of several calls."""

    def __init__(self) -> None:
        self._states: Lru[int, tuple[object, bytes]] = Lru(MAX_PASSED)
        self._in_parts: Lru[object, list[Any]] = Lru(MAX_PARTS)

    def check(self, cutter: Cutter) -> None:
        """`cutter` has pickled the arguments of one call."""
        found = _generators(cutter.contents.values())
        for part in cutter.parts.values():
            if part.inner is not None:
                inside = self._in_parts.get(part.token)
                if inside is None:
                    self._in_parts.put(part.token, inside := _generators(part.contents.values()))
                found += inside
        if len(found) != 1:  # a call that gets several most likely picks its own
            return
        try:
            state = digest(pickle.dumps(found[0]))
        except Exception:  # a subclass that only swimpool can pickle
            return
        before = self._states.get(id(found[0]))
        self._states.put(id(found[0]), (found[0], state))
        if before is not None and before[1] == state:
            notices.warn(
                f"one random generator (a {type(found[0]).__name__}) is passed to several calls. "
                "Each gets a copy in the same state, so they will draw the same random numbers. "
                + _ADVICE,
                "passed generator",
            )


@functools.lru_cache(MAX_TYPES)
def _is_generator_type(kind: type) -> bool:
    bases = {(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__}
    return not bases.isdisjoint(_CLASSES) and ("random", "SystemRandom") not in bases


def _generators(objects: Collection[Any]) -> list[Any]:
    """The generators among them, except those that a library's object, as an estimator, holds."""
    if not any(map(_is_generator_type, set(map(type, objects)))):
        return []
    found = {id(each): each for each in objects if is_generator(each)}
    for each in objects:
        if _is_library_object(each):
            for value in getattr(each, "__dict__", {}).values():
                found.pop(id(value), None)
    return list(found.values())


def _is_library_object(value: object) -> bool:
    if isinstance(value, type | types.ModuleType):
        return False
    kind = type(value)
    modules = [kind.__module__]
    modules += [base.__module__ for base in kind.__mro__ if base.__name__ in _HOLDERS]
    tops = {str(module).partition(".")[0] for module in modules} - sys.stdlib_module_names
    return any(map(naming.is_library, tops - {"swimpool"}))


def _variables(objects: Collection[Any]) -> list[tuple[str, Any]]:
    """The globals and the closures' variables among them, with their names."""
    found = []
    for each in objects:
        if type(each) is Global:
            found.append((each.key, each.value))
        elif type(each) is types.FunctionType:
            names = each.__code__.co_freevars
            found += [(names[index], value) for index, value in cell_contents(each)]
    return found
