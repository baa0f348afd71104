"""Tells what calls have changed in a worker's local modules, so that their children get it too.

What an earlier call has left, such as a cache, is no concern of a child's. But a call may set what
is there already, so a leftover counts if the call's code, or an earlier parent, has set that.
"""

import sys
from collections.abc import Container
from types import FunctionType, ModuleType

from swimpool.capture.pickling.bytecode import Facts, facts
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

    def of_call(self, code: Facts | None, children: Container[object]) -> list[Change]:
        """Of the running call, which has this code and has submitted these functions' code."""
        if not (self._modules and (changes := self._since_import())):
            return []
        left = self._leftovers or {}
        self._by_parents.update(c[:2] for c in changes if left.get(c[:2], _SAME) is not c.value)
        return [
            c for c in changes if c[:2] in self._by_parents or (code and _sets(code, c, children))
        ]

    def _since_import(self) -> list[Change]:
        if self._last_look is None or not self._last_look[0].still_holds():
            comparison = Comparison(Checker(only_samples=True))
            found = [c for module in self._modules.values() for _, c in comparison.changes(module)]
            comparison.remember()
            self._last_look = comparison, found
        return self._last_look[1]


def _sets(code: Facts, change: Change, children: Container[object]) -> bool:
    """Whether the code may make this change, by itself or by a function of that module."""
    name, *below = change.path
    if name in code.assigned or name in code.written or (below and name in code.names):
        return True
    named = (vars(sys.modules[change.module]).get(each) for each in code.names)
    called = (each.__code__ for each in named if isinstance(each, FunctionType))
    return any(name in facts(each).written for each in called if each not in children)
