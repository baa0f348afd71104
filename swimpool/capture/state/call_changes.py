"""Tells what calls have changed in a worker's local modules, so that their children get it too.

What an earlier call has left, such as a cache, is no concern of a child's. But a call may set what
is there already, so a leftover counts all the same wherever that is likely.
"""

from collections.abc import Set
from types import ModuleType

from swimpool.capture.pickling.steps import ATOMS, is_numpy_number
from swimpool.capture.state.comparing import Checker, Comparison
from swimpool.capture.state.members import Change, Path
from swimpool.capture.state.snapshots import Snapshot, Snapshots

_SAME = object()


class CallChanges:
    def __init__(self) -> None:
        self._snapshots = Snapshots(only_samples=True)
        self._modules: dict[str, Snapshot] = {}
        self._last_look: tuple[Comparison, list[Change]] | None = None
        self._leftovers: dict[tuple[str, Path], object] | None = None  # until a call has the pool
        self._by_parents: set[tuple[str, Path]] = set()

    def on_import(self, module: ModuleType) -> None:
        self._modules[module.__name__] = self._snapshots.of_module(module)
        self._last_look = None

    def follow(self) -> None:
        """Call it before any call that has the pool."""
        if self._leftovers is None:
            self._leftovers = {}
            self.mark()

    def mark(self) -> None:
        """All that differs now is left over, as the next call sees it."""
        if self._leftovers is not None and self._modules:
            self._leftovers = {change[:2]: change.value for change in self._since_import()}

    def of_call(self, names: Set[str]) -> list[Change]:
        """Of the running call, whose code has these names of variables and attributes."""
        if not (self._modules and (changes := self._since_import())):
            return []
        left = self._leftovers or {}
        self._by_parents.update(c[:2] for c in changes if left.get(c[:2], _SAME) is not c.value)
        # A flag must not go without the cache that it tells of.
        with_caches = {c.module for c in changes if not _is_setting(c.value)}
        return [
            c
            for c in changes
            if c[:2] in self._by_parents or c.path[0] in names or c.module not in with_caches
        ]

    def _since_import(self) -> list[Change]:
        if self._last_look is None or not self._last_look[0].still_holds():
            comparison = Comparison(Checker(only_samples=True))
            found = [c for module in self._modules.values() for _, c in comparison.changes(module)]
            comparison.remember()
            self._last_look = comparison, found
        return self._last_look[1]


def _is_setting(value: object) -> bool:
    return type(value) in ATOMS or is_numpy_number(type(value))
