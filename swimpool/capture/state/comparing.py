"""Finds the changes in a module since its snapshot, quickly enough to do so at every `submit`."""

import gc
import itertools
import sys
import time
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any

from swimpool import notices
from swimpool.capture.pickling.steps import ATOMS
from swimpool.capture.pickling.unchanged import are_identical
from swimpool.capture.state.checksums import checksum
from swimpool.capture.state.members import (
    DICTS,
    READ_ONLY,
    Absent,
    Change,
    Path,
    attributes,
    members,
    variables,
)
from swimpool.capture.state.snapshots import Snapshot

# Large values get a full checksum at each capture while that has taken no more than this, and
# otherwise a sampled one.
FULL_CHECKS_S = 1.0
FULL_CHECKS_SHARE = 0.1  # of the time that has passed, on top

Found = tuple[Snapshot, Change]  # with the snapshot of what holds the changed member


class Checker:
    """Compares the values that are known by their checksum."""

    def __init__(self, *, only_samples: bool = False) -> None:
        self._only_samples = only_samples
        self._began_at = time.monotonic()
        self._spent_s = 0.0
        self._unsure: dict[Snapshot, Change] = {}  # those whose last check was sampled

    def differs(self, snapshot: Snapshot, change: Change) -> bool:
        known = snapshot.sums
        assert known
        if checksum(change.value, sampled=True).value != known.sampled:
            return True
        if known.full is not None and not self._only_samples:
            allowed_s = FULL_CHECKS_S + FULL_CHECKS_SHARE * (time.monotonic() - self._began_at)
            if self._spent_s < allowed_s:
                self._check_fully(snapshot, change)
            else:
                self._unsure[snapshot] = change
        return known.differs

    def check_unsure(self) -> None:
        for snapshot, change in list(self._unsure.items()):
            self._check_fully(snapshot, change)

    def _check_fully(self, snapshot: Snapshot, change: Change) -> None:
        assert snapshot.sums
        began_at, known = time.monotonic(), snapshot.sums
        before, known.differs = known.differs, checksum(change.value).value != known.full
        self._spent_s += time.monotonic() - began_at
        if self._unsure.pop(snapshot, None) and known.differs and not before:
            notices.warn(
                f"the script has changed a part of {change}, which is too large to compare at "
                "every submit, so some calls may have run without the change. Assign a changed "
                "copy to the variable, or pass it as an argument."
            )


class Comparison:
    """One look at some modules. `still_holds` tells whether another would find the same.

    With `imported`, it also finds what the imports of other modules have changed. A worker is to
    repeat the imports of those that are in it, and is sent the changes of the rest.
    """

    def __init__(self, checker: Checker, imported: Set[str] | None = None) -> None:
        self._checker = checker
        self._imported = imported
        self._replaced: dict[Snapshot, bool] = {}  # of those that were taken apart, and visited
        self._variables: list[tuple[dict[str, Any], Set[str] | None]] = []
        self._holders: list[object] = []
        self._tables: list[Mapping[Any, Any]] = []
        self._checked: list[tuple[Snapshot, Change, bool]] = []
        self._contents: list[object] = []

    def changes(self, module: Snapshot, keys: Set[str] | None = None) -> list[Found]:
        """The changes in the given variables of a module, or in all of them."""
        now, then = vars(module.value), module.members or {}
        self._variables.append((now, keys))
        name = now["__name__"]
        known = {k for k, v in variables(module.value).items() if not _is_submodule(v, name, k)}
        known |= then.keys() | module.makers.keys()
        return [
            found
            for key in sorted(known if keys is None else known & keys)
            for found in self._member(module, name, (key,), now.get(key, Absent))
        ]

    def remember(self) -> None:
        self._contents = list(self._look())

    def still_holds(self) -> bool:
        if not are_identical(self._contents, list(self._look())):
            return False
        return all(self._checker.differs(*each[:2]) == each[2] for each in self._checked)

    def _look(self) -> Iterator[object]:
        """All that the visited objects hold directly. This runs no Python code for each."""
        values = (
            now.values() if keys is None else map(now.get, keys) for now, keys in self._variables
        )
        return itertools.chain(gc.get_referents(*self._holders), *self._tables, *values)

    def _member(self, holder: Snapshot, module: str, path: Path, now: Any) -> list[Found]:
        key, change = path[-1], Change(module, path, now)
        then, maker = (holder.members or {}).get(key), holder.makers.get(key)
        inner = self._within(then, change) if then else [] if now is Absent else None
        if inner is not None and maker and self._imported is not None:
            if maker in self._imported:
                return [(holder, Change(maker, (), Absent)), *inner]
            inner = None
        if inner is None:
            return [] if key in READ_ONLY else [(holder, change)]
        return inner

    def _within(self, then: Snapshot, change: Change) -> list[Found] | None:
        """The changes among its members. None means that it must be sent whole."""
        now, old = change.value, then.value
        if now is not old:
            return [] if type(now) is type(old) and type(now) in ATOMS and now == old else None
        if then.sums:
            self._checked.append((then, change, differs := self._checker.differs(then, change)))
            return None if differs else []
        if then.members is None:
            return []
        if then in self._replaced:
            return None if self._replaced[then] else []
        self._replaced[then] = False
        self._watch(now)
        parts, found = members(now), None
        if parts is not None and _keeps_its_shape(now, [*then.members], [*parts]):
            found = [
                each
                for key in dict.fromkeys([*parts, *then.members, *then.makers])
                for each in self._member(
                    then, change.module, (*change.path, key), parts.get(key, Absent)
                )
            ]
            if type(now) is tuple and any(holder is then and c.path for holder, c in found):
                found = None
        self._replaced[then] = found is None
        return found

    def _watch(self, value: Any) -> None:
        table = value if type(value) in DICTS else attributes(value)
        if isinstance(table, types.MappingProxyType):  # a class's
            (table,) = gc.get_referents(table)
        cells = value.__closure__ if type(value) is types.FunctionType else None
        self._holders += [value, table, *(cells or ())]
        self._tables.append(table)


def _is_submodule(value: object, package: str, key: str) -> bool:
    """Importing a submodule adds it to its package, and that does not count as a change."""
    return value is sys.modules.get(f"{package}.{key}", Absent)


def _keeps_its_shape(value: object, old: list[Any], new: list[Any]) -> bool:
    """Whether assigning its members one by one would give them this order."""
    if type(value) is list:
        return old == new
    if type(value) not in DICTS or old == new:
        return True
    kept = set(old) & set(new)
    return [key for key in old if key in kept] == new[: len(kept)]
