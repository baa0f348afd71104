"""Visits what a pickle of some values would hold, and keeps the path to each part."""

import io
import itertools
import pickle
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from swimpool.capture import naming, stored
from swimpool.capture.pickling.bytecode import cell_contents, facts
from swimpool.capture.pickling.catalog import Catalog
from swimpool.capture.pickling.libraries import rule_for
from swimpool.capture.pickling.parts import Handle
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import ATOMS, Mark, Step, Unkeyed, array_type

MAX_SHOWN_STEPS = 8
MAX_KEY_CHARS = 40

# A name, an index such as "[0]", or a number for a piece of a reduction, which no user knows of.
Label: TypeAlias = str | int
Parts: TypeAlias = Iterable[tuple[Label, Any]]

_OPAQUE = (Handle, Mark, bytearray, pickle.PickleBuffer, types.CodeType)


@dataclass(slots=True)
class Node:
    value: Any
    path: tuple[Label, ...]
    parent: "Node | None" = None
    error: Exception | None = None  # why it cannot be pickled, whatever its parts

    @property
    def named(self) -> "Node":
        """This node or its nearest ancestor, whichever the user's code has a name for."""
        return self.parent.named if self.parent and type(self.path[-1]) is int else self

    def __str__(self) -> str:
        """Such as `f -> model -> layers[0]`."""
        steps = [step for step in self.path if isinstance(step, str)]
        if len(steps) > MAX_SHOWN_STEPS:
            steps[MAX_SHOWN_STEPS - 2 : -1] = ["..."]
        return " -> ".join(steps).replace(" -> [", "[")


class Walk:
    """Goes breadth first, so each value is met once and by its shortest path."""

    is_keyed = True  # a library's value is taken apart as for its fingerprint, not for its pickle
    max_nodes = 2048
    max_items = 256  # of one container

    def __init__(self, catalog: Catalog | None = None) -> None:
        self.catalog = Catalog(catalog)
        self.room = self.max_nodes  # how many more nodes may be visited
        self._reducer = Reducer(io.BytesIO(), self.catalog, by_name=True)

    def nodes(self, roots: Mapping[str, object]) -> Iterator[Node]:
        waiting = deque(Node(value, (name,)) for name, value in roots.items())
        seen: dict[int, object] = {}  # the values are held, so that their ids are not reused
        while waiting:
            node = waiting.popleft()
            if type(node.value) not in ATOMS:
                if id(node.value) in seen:
                    continue
                seen[id(node.value)] = node.value
                try:
                    parts = self.parts(node.value, is_named=node.named is node)
                    for label, part in itertools.islice(parts, min(self.room, self.max_items)):
                        waiting.append(Node(part, (*node.path, label), node))
                        self.room -= 1
                except Exception as error:
                    node.error = error
            yield node

    def parts(self, value: Any, *, is_named: bool) -> Parts:
        """The parts that count in a fingerprint, and that have the same path in every process."""
        kind = type(value)
        if kind is tuple or kind is list:
            return _indexed(value) if is_named else enumerate(value)
        if kind is dict:
            return _keyed(value.items(), as_attributes=not is_named)
        if kind is array_type():
            return _indexed(value.flat) if value.dtype.kind == "O" else ()
        if kind in (set, frozenset, Unkeyed, *_OPAQUE):
            return ()
        reduction = self._reduction(value)
        if isinstance(reduction, str):  # it is imported by that name
            return ()
        if kind is types.FunctionType and reduction[0] in (stored.named, stored.function):
            return self.variables_of(value)
        if reduction[0] is stored.named and kind is not Step:
            reduction = self._reducer.by_value(value, reduction[1][1])
        return _of_reduction(*reduction)

    def _reduction(self, value: Any) -> Any:
        reduction = rule_for(type(value)).key(value) if self.is_keyed else NotImplemented
        if reduction is NotImplemented:
            reduction = self._reducer.reducer_override(value)
        return value.__qualname__ if reduction is NotImplemented else reduction

    def variables_of(self, function: types.FunctionType) -> Iterator[tuple[Label, Any]]:
        code, variables = function.__code__, function.__globals__
        yield from ((code.co_freevars[at], value) for at, value in cell_contents(function))
        parameters = reversed(code.co_varnames[: code.co_argcount])
        yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
        yield from (function.__kwdefaults__ or {}).items()
        if not naming.is_library(str(variables.get("__name__"))):
            used = self.catalog.globals(variables, facts(code).globals)
            yield from ((each.key, each.value) for each in used)
        yield from vars(function).items()


def _of_reduction(
    make: object,
    arguments: object,
    state: object = None,
    items: Iterable[Any] | None = None,
    pairs: Iterable[tuple[Any, Any]] | None = None,
    _set_state: object = None,
) -> Parts:
    inner = enumerate((state, arguments, make))
    return itertools.chain(inner, _indexed(items or ()), _keyed(pairs or (), as_attributes=False))


def _indexed(items: Iterable[Any]) -> Parts:
    return ((f"[{at}]", item) for at, item in enumerate(items))


def _keyed(pairs: Iterable[tuple[Any, Any]], *, as_attributes: bool) -> Parts:
    for at, (key, value) in enumerate(pairs):
        if type(key) not in ATOMS:
            yield at, key
            yield f"[key {at}]", value
        elif as_attributes and type(key) is str:
            yield key, value
        else:
            yield f"[{key!r:.{MAX_KEY_CHARS}}]", value
