"""Gives a worker's local modules the script's changes, and takes them back for another function."""

import contextlib
import importlib
import pickle
from collections.abc import Iterable, Iterator, Sequence, Set
from types import ModuleType
from typing import Any, TypeAlias

from swimpool.capture.state.call_changes import CallChanges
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
        self.by_calls = CallChanges()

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
        self.by_calls.on_import(module)

    def shown(self) -> list[tuple[Change, bool]]:
        """The script's changes with the values that are there now, and whether those are new."""
        found = []
        for module, path, given in self._shown:
            value = old = given[0] if given else Absent
            if path and not self.is_kept(module, path):
                value = member(*[*_steps(importlib.import_module(module), path)][-1])
            found.append((Change(module, path, value), value is not old))
        return found

    def is_kept(self, module: str, path: Path) -> bool:
        """Whether the initializer has set it."""
        kept, steps = self._kept, enumerate(_steps(importlib.import_module(module), path), 1)
        return bool(kept and any(kept.forbid(*step, is_last=at == len(path)) for at, step in steps))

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
