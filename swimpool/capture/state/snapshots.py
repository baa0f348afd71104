"""A value as it was, in enough detail to tell later which parts of it have changed.

Dicts, short lists, and the user's own classes, instances and functions are taken apart, so that one
changed entry can be sent without its neighbours, which may be a host's name or a lock. Anything
else is known by a checksum.
"""

import collections
import contextlib
import copyreg
import enum
import time
import types
import weakref
from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple

from swimpool import notices
from swimpool.capture.pickling import naming
from swimpool.capture.pickling.functions import cell_contents
from swimpool.capture.pickling.generators import is_generator
from swimpool.capture.pickling.steps import ATOMS
from swimpool.capture.state.checksums import checksum, is_definition

MAX_MEMBERS = 256  # a larger container is known by its checksum
MAX_DEPTH = 12
MAX_PARTS = 4096  # of one variable
# Large values get a full checksum at each capture while that has taken no more than this, and
# otherwise a sampled one.
FULL_CHECKS_S = 1.0
FULL_CHECKS_SHARE = 0.1  # of the time that has passed, on top

_DICTS = (dict, collections.defaultdict, collections.OrderedDict)
_NAMESPACES = ("SimpleNamespace", "Namespace")
_FUNCTION_PARTS = ("__defaults__", "__kwdefaults__")
_READ_ONLY = ("__class__", "__bases__")

Path = tuple[Any, ...]


class Absent:
    """The value of a member that has been deleted."""


class Change(NamedTuple):
    """From a module, `path` leads through members to one that is to get `value`.

    With no path, it is enough to import the module, which makes the change.
    """

    module: str
    path: Path
    value: Any

    def packed(self) -> tuple[str, Path, tuple[Any, ...]]:
        return self.module, self.path, () if self.value is Absent else (self.value,)

    def __str__(self) -> str:
        keys = (f".{k}" if str(k).isidentifier() else f"[{k!r}]" for k in self.path)
        return self.module + "".join(keys)


def members(value: Any) -> dict[Any, Any] | None:
    """Its parts by name or number, or None if it is not taken apart."""
    kind = type(value)
    if kind in _DICTS:
        is_small = len(value) <= MAX_MEMBERS and ATOMS.issuperset(map(type, value))
        return {**value} if is_small else None
    if kind is list or kind is tuple:
        return dict(enumerate(value)) if len(value) <= MAX_MEMBERS else None
    if kind is types.FunctionType:
        if naming.is_library(str(value.__globals__.get("__name__"))):
            return None
        parts: dict[Any, Any] = {
            key: part for key in _FUNCTION_PARTS if (part := getattr(value, key))
        }
        return {**parts, **vars(value), **dict(cell_contents(value))}
    if issubclass(kind, type):
        return None if naming.is_library(str(value.__module__)) else _class_members(value)
    if _is_plain_instance(kind) and len(vars(value)) <= MAX_MEMBERS:
        return {"__class__": kind, **vars(value)}
    return None


def variables(module: types.ModuleType) -> dict[str, Any]:
    return {key: value for key, value in vars(module).items() if key[:2] != "__"}


def member(holder: Any, key: Any) -> Any:
    if type(holder) in (*_DICTS, list, tuple):
        return holder.get(key, Absent) if isinstance(holder, dict) else holder[key]
    if type(key) is int:
        return dict(cell_contents(holder)).get(key, Absent)
    if key in (*_READ_ONLY, *_FUNCTION_PARTS):
        return getattr(holder, key)
    return vars(holder).get(key, Absent)


def assign(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, type) or (isinstance(holder, types.FunctionType) and type(key) is str):
        if value is not Absent:
            setattr(holder, key, value)
        elif member(holder, key) is not Absent:
            delattr(holder, key)
    elif isinstance(holder, types.FunctionType):
        (holder.__closure__ or ())[key].cell_contents = value
    else:
        table = holder if type(holder) in (*_DICTS, list) else vars(holder)
        if value is Absent:
            table.pop(key, None)
        else:
            table[key] = value


def _class_members(cls: type) -> dict[Any, Any]:
    """Without what Python and libraries keep there for themselves."""
    is_enum = isinstance(cls, enum.EnumType)
    return {"__bases__": cls.__bases__} | {
        key: value
        for key, value in vars(cls).items()
        if type(value) is types.FunctionType
        or not (key[:2] == "__" or key == "_abc_impl" or (is_enum and key[0] == "_"))
    }


def _is_plain_instance(kind: Any) -> bool:
    if naming.is_library(str(kind.__module__)):
        return kind.__name__ in _NAMESPACES
    return bool(
        kind.__new__ is object.__new__
        and kind.__getstate__ is object.__getstate__
        and kind.__dictoffset__
        and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
    )


class Snapshot:
    __slots__ = ("_get", "links", "makers", "members", "sum")

    def __init__(self, value: object) -> None:
        self._get: Callable[[], Any] = lambda: value
        if hasattr(type(value), "nbytes"):  # the script may want its memory back
            with contextlib.suppress(TypeError):
                self._get = weakref.ref(value)
        self.members: dict[Any, Snapshot] | None = None
        self.makers: dict[Any, str] = {}  # of members that another module's import has changed
        self.sum: _Sum | None = None
        self.links: list[Any] = []  # the functions, classes and modules that it refers to

    @property
    def value(self) -> Any:
        return self._get()


class Snapshots:
    """An object has one snapshot, the earliest, under whichever names it is found."""

    def __init__(self) -> None:
        self._known: dict[int, Snapshot] = {}
        self._room = 0
        self._began_at = time.monotonic()
        self._spent_s = 0.0
        self._unsure: dict[Snapshot, Change] = {}  # those whose last check was sampled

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
        if type(value) in ATOMS:
            return Snapshot(value)
        if (known := self._known.get(id(value))) and known.value is value:
            return known
        snapshot = self._known[id(value)] = Snapshot(value)
        parts = members(value) if depth and self._room > 0 else None
        if parts is not None:
            self._room -= len(parts)
            snapshot.members = {key: self._take(part, depth - 1) for key, part in parts.items()}
        elif is_definition(value):
            wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
            snapshot.links = [value, wrapped] if wrapped else [value]
        elif not is_generator(value):  # that the script draws from one does not concern calls
            snapshot.sum = _Sum(value, snapshot.links)
        return snapshot

    def changes(
        self, module: Snapshot, keys: Set[str] | None, imported: Set[str] | None, *, sampled: bool
    ) -> Iterator[tuple[Snapshot, Change]]:
        """Those of the given variables, each with the snapshot of what holds it.

        With `imported`, they include what the imports of other modules have changed.
        A worker is to repeat the imports of those in it, and is sent the changes of the rest.
        """
        comparison = _Comparison(module.value.__name__, imported, self._differs, sampled)
        now = variables(module.value)
        assert module.members is not None
        known = module.members.keys() | now.keys() | module.makers.keys()
        for key in sorted(known if keys is None else known & keys):
            if key in module.members or not isinstance(now.get(key), types.ModuleType):
                yield from comparison.member(module, key, now.get(key, Absent), ())

    def check_unsure(self) -> None:
        """Gives every value whose last check was sampled a full one."""
        for snapshot, change in list(self._unsure.items()):
            self._check_fully(snapshot, change)

    def _differs(self, snapshot: Snapshot, change: Change, sampled: bool) -> bool:
        known = snapshot.sum
        if known is None:
            return False
        if checksum(change.value, sampled=True).value != known.sampled:
            return True
        if known.full is not None and not sampled:
            allowed_s = FULL_CHECKS_S + FULL_CHECKS_SHARE * (time.monotonic() - self._began_at)
            if self._spent_s < allowed_s:
                self._check_fully(snapshot, change)
            else:
                self._unsure[snapshot] = change
        return known.differs

    def _check_fully(self, snapshot: Snapshot, change: Change) -> None:
        assert snapshot.sum
        began_at, known = time.monotonic(), snapshot.sum
        before, known.differs = known.differs, checksum(change.value).value != known.full
        self._spent_s += time.monotonic() - began_at
        if self._unsure.pop(snapshot, None) and known.differs and not before:
            notices.warn(
                f"the script has changed a part of {change}, which is too large to compare at "
                "every submit, so some calls may have run without the change. Assign a changed "
                "copy to the variable, or pass it as an argument."
            )


class _Sum:
    def __init__(self, value: object, links: list[Any]) -> None:
        first = checksum(value, sampled=True)
        whole = first if first.is_whole else checksum(value)
        self.sampled = first.value
        self.full = None if first.is_whole else whole.value
        self.differs = False  # at the last full check
        links += whole.links


class _Comparison:
    def __init__(
        self,
        module: str,
        imported: Set[str] | None,
        differs: Callable[[Snapshot, Change, bool], bool],
        sampled: bool,
    ) -> None:
        self._module = module
        self._imported = imported
        self._differs = differs
        self._sampled = sampled
        self._replaced: dict[Snapshot, bool] = {}  # of those that were taken apart, and visited

    def member(
        self, holder: Snapshot, key: Any, now: Any, path: Path
    ) -> list[tuple[Snapshot, Change]]:
        then = (holder.members or {}).get(key)
        change = Change(self._module, (*path, key), now)
        maker = holder.makers.get(key)
        if then is None and now is Absent:
            inner: list[tuple[Snapshot, Change]] | None = []
        else:
            inner = None if then is None else self._within(then, change)
        if inner is not None and maker and self._imported is not None:
            if maker in self._imported:
                return [(holder, Change(maker, (), Absent)), *inner]
            inner = None
        if inner is None:
            return [] if key in _READ_ONLY else [(holder, change)]
        return inner

    def _within(self, then: Snapshot, change: Change) -> list[tuple[Snapshot, Change]] | None:
        """The changes among its members. None means that it must be sent whole."""
        now, old = change.value, then.value
        if now is not old:
            is_equal = type(now) is type(old) and type(now) in ATOMS and now == old
            return [] if is_equal else None
        if then.members is None:
            return None if self._differs(then, change, self._sampled) else []
        if then in self._replaced:
            return None if self._replaced[then] else []
        self._replaced[then] = False
        parts = members(now)
        found = None
        if parts is not None and _keeps_its_shape(now, [*then.members], [*parts]):
            keys = [*parts, *(key for key in then.members if key not in parts)]
            found = [
                each
                for key in keys
                for each in self.member(then, key, parts.get(key, Absent), change.path)
            ]
            if type(now) is tuple and any(holder is then for holder, _ in found):
                found = None
        self._replaced[then] = found is None
        return found


def _keeps_its_shape(value: object, old: list[Any], new: list[Any]) -> bool:
    """Whether assigning its members one by one would give them this order."""
    if type(value) is list:
        return old == new
    if type(value) not in _DICTS or old == new:
        return True
    kept = set(old) & set(new)
    return [key for key in old if key in kept] == new[: len(kept)]
