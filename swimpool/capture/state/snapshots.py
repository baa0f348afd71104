"""A value as it was, in enough detail to tell later which parts of it have changed.

What is not taken apart into its members is known by a checksum.
"""

import contextlib
import types
import weakref
from collections.abc import Callable
from typing import Any

from swimpool.capture.pickling.random_warnings import is_generator
from swimpool.capture.pickling.steps import ATOMS
from swimpool.capture.state.checksums import checksum, is_definition
from swimpool.capture.state.members import attributes, members, variables

MAX_DEPTH = 12
MAX_PARTS = 4096  # of one variable


class Snapshot:
    __slots__ = ("_get", "links", "makers", "members", "sums")

    def __init__(self, value: object) -> None:
        self._get: Callable[[], Any] = lambda: value
        self.members: dict[Any, Snapshot] | None = None
        self.makers: dict[Any, str] = {}  # of members that another module's import has changed
        self.sums: Sums | None = None
        self.links: list[Any] = []  # the functions, classes and modules that it refers to

    @property
    def value(self) -> Any:
        return self._get()


class Snapshots:
    """An object has one snapshot, the earliest, under whichever names it is found."""

    def __init__(self, *, only_samples: bool = False) -> None:
        self._only_samples = only_samples
        self._known: dict[int, Snapshot] = {}
        self._room = 0

    def of_module(self, module: types.ModuleType) -> Snapshot:
        snapshot = Snapshot(module)
        snapshot.members = {key: self.of(value) for key, value in variables(module).items()}
        return snapshot

    def of(self, value: object, *, anew: bool = False) -> Snapshot:
        if anew:
            self._known.pop(id(value), None)
        self._room = MAX_PARTS
        return self._take(value, MAX_DEPTH)

    def _take(self, value: Any, depth: int) -> Snapshot:
        if (known := self._known.get(id(value))) and known.value is value:
            return known
        snapshot = Snapshot(value)
        with contextlib.suppress(Exception):  # what defies a look is known by its identity alone
            if type(value) not in ATOMS:
                self._known[id(value)] = snapshot
                self._fill(snapshot, value, depth)
                if hasattr(type(value), "nbytes"):  # the script may want its memory back
                    snapshot._get = weakref.ref(value)
        return snapshot

    def _fill(self, snapshot: Snapshot, value: Any, depth: int) -> None:
        parts = members(value) if depth and self._room > 0 else None
        if parts is not None:
            self._room -= len(parts)
            snapshot.members = {key: self._take(part, depth - 1) for key, part in parts.items()}
        elif is_definition(value):
            wrapped = attributes(value).get("__wrapped__")
            snapshot.links = [value] if wrapped is None else [value, wrapped]
        elif not is_generator(value):  # that the script draws from one does not concern calls
            snapshot.sums = Sums(value, snapshot.links, self._only_samples)


class Sums:
    def __init__(self, value: object, links: list[Any], only_sample: bool) -> None:
        first = checksum(value, sampled=True)
        whole = first if first.is_whole or only_sample else checksum(value)
        self.sampled = first.value
        self.full = None if whole is first else whole.value
        self.differs = False  # at the last full check
        links += whole.links
