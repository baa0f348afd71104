"""Gives a worker's local modules the script's changes, and takes them back for another function."""

import contextlib
import importlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from types import ModuleType
from typing import Any, TypeAlias

from swimpool.capture.state.comparing import Checker, Comparison
from swimpool.capture.state.members import Absent, Change, Path, assign, member
from swimpool.capture.state.snapshots import Snapshot, Snapshots

# A module's name, the path from it, and the value if there is one.
Changes: TypeAlias = Sequence[tuple[str, Path, tuple[Any, ...]]]
_Place: TypeAlias = tuple[Any, Any]  # what holds a member, and its key


class Places:
    """The places in local modules that an initializer has set, which changes must leave alone."""

    def __init__(self, assigned: Set[str]) -> None:
        self._assigned = assigned  # names, since it may assign what is there already
        self._set: dict[tuple[int, Any], object] = {}
        self._above: dict[tuple[int, Any], object] = {}

    def add(self, steps: list[_Place]) -> None:
        for table, places in ((self._above, steps[:-1]), (self._set, steps[-1:])):
            table.update({(id(holder), key): holder for holder, key in places})

    def forbid(self, holder: object, key: object, *, is_last: bool) -> bool:
        place = id(holder), key
        return place in self._set or (is_last and (place in self._above or key in self._assigned))


class Variables:
    def __init__(self) -> None:
        self._shown: Changes = ()
        self._kept: Places | None = None
        self._hidden: list[tuple[Any, Any, Any]] = []  # what the changes have replaced
        self._watch: tuple[Snapshots, list[Snapshot]] | None = None
        self._followed: tuple[Snapshots, dict[str, Snapshot]] | None = None
        self._last_look: tuple[Comparison, list[Change]] | None = None

    def show(self, changes: Changes, kept: Places | None) -> None:
        if changes is not self._shown or kept is not self._kept:
            if kept:
                self._hidden = [h for h in self._hidden if not kept.forbid(*h[:2], is_last=True)]
            _swap(self._hidden)
            self._shown, self._kept, self._hidden = (), kept, []
            self._apply(changes)
            self._shown = changes

    @contextlib.contextmanager
    def instead(self, changes: bytes) -> Iterator[None]:
        """Applies these pickled changes in place of the current ones, and then restores those."""
        outer, self._hidden = self._hidden, []
        shown = _swap(outer)
        try:
            self._apply(pickle.loads(changes) if changes else ())
            yield
        finally:
            _swap(self._hidden)
            self._hidden = _swap(shown)

    @contextlib.contextmanager
    def watching(self, modules: Iterable[ModuleType], assigned: Set[str]) -> Iterator[Places]:
        """Finds out what is changed meanwhile, in these modules and in any that are imported."""
        snapshots, places = Snapshots(), Places(assigned)
        self._watch = snapshots, (taken := [snapshots.of_module(module) for module in modules])
        try:
            yield places
        finally:
            self._watch = None
        for module in taken:
            for _, change in Comparison(Checker()).changes(module):
                places.add(list(_steps(module.value, change.path)))

    def on_import(self, module: ModuleType) -> None:
        if self._watch:
            self._watch[1].append(self._watch[0].of_module(module))
        if self._followed:
            self._followed[1][module.__name__] = self._followed[0].of_module(module)
            self._last_look = None

    def follow(self, modules: Callable[[], Iterable[ModuleType]]) -> None:
        """From now on `changed` tells what differs in these modules, and in any that follow."""
        if self._followed is None:
            snapshots = Snapshots()
            self._followed = snapshots, {m.__name__: snapshots.of_module(m) for m in modules()}

    def changed(self) -> list[Change]:
        """By calls: what the script or the initializer has set is left out."""
        if not (self._followed and self._followed[1]):
            return []
        if self._last_look is None or not self._last_look[0].still_holds():
            comparison = Comparison(Checker(only_samples=True))
            found = [
                c for module in self._followed[1].values() for _, c in comparison.changes(module)
            ]
            comparison.remember()
            self._last_look = comparison, found
        return [change for change in self._last_look[1] if not self._is_given(change)]

    def _is_given(self, change: Change) -> bool:
        for module, path, value in self._shown:
            if module == change.module and path and change.path[: len(path)] == path:
                steps = _steps(importlib.import_module(module), path)
                return member(*[*steps][-1]) is (value[0] if value else Absent)
        kept, steps = self._kept, _steps(importlib.import_module(change.module), change.path)
        return kept is not None and any(kept.forbid(*step, is_last=True) for step in steps)

    def _apply(self, changes: Changes) -> None:
        modules = [importlib.import_module(name) for name, _, _ in changes]
        for module, (_, path, value) in zip(modules, changes, strict=True):
            if not path:
                continue
            for depth, (holder, key) in enumerate(_steps(module, path), 1):
                if self._kept and self._kept.forbid(holder, key, is_last=depth == len(path)):
                    break
            else:
                self._hidden += _swap([(holder, key, value[0] if value else Absent)])


def _steps(holder: Any, path: Path) -> Iterator[_Place]:
    for key in path[:-1]:
        yield holder, key
        holder = member(holder, key)
        if holder is Absent:
            raise ImportError(f"the script has changed a part of {key!r}, which is missing here")
    yield holder, path[-1]


def _swap(assignments: list[tuple[Any, Any, Any]]) -> list[tuple[Any, Any, Any]]:
    """Makes the assignments, from the last to the first. Returns those that would undo them."""
    undo = []
    for holder, key, value in reversed(assignments):
        undo.append((holder, key, member(holder, key)))
        assign(holder, key, value)
    return undo
