"""The script's state at one `submit` or `map`, as far as its calls can see it."""

from collections.abc import Iterator
from typing import Any

from swimpool import notices
from swimpool.capture import start
from swimpool.capture.lru import Lru
from swimpool.capture.pickling import random_warnings
from swimpool.capture.pickling.identity import is_value
from swimpool.capture.pickling.large_values import Cutter
from swimpool.capture.pickling.steps import ATOMS
from swimpool.capture.pickling.values import can_pickle
from swimpool.capture.sources import syntax
from swimpool.capture.state import process, settings
from swimpool.capture.state.constants import Constants
from swimpool.capture.state.history import MAX_REACHES, history
from swimpool.capture.state.members import Absent, Change, Path, variables
from swimpool.capture.state.process import ARGUMENTS, FOLDER, VARIABLE, Values
from swimpool.capture.state.reach import DEFINITIONS, Reach, Uses, uses_of
from swimpool.capture.state.settings.unlisted import warn_of_unlisted

_READS_ARGUMENTS = frozenset({"argv", "parse_args", "parse_known_args"})
READS_ANY_VARIABLE = frozenset({"environ", "getenv", "subprocess", "system", "popen"})
_LOADS_LIBRARIES = frozenset({"CDLL", "cdll", "load_library", "dlopen", "addsitedir"})
_NO_REACH = Reach(Uses(), {})

_counted: Lru[Reach, tuple[object, Values]] = Lru(MAX_REACHES)


class CapturedState:
    """The state in the function's reach, which grows if an argument leads to further modules."""

    def __init__(self, values: Values, preset: Values) -> None:
        """`preset` has the environment variables that the script had set above `Pool()`."""
        self.values = values
        self._preset = preset
        self.reach = _NO_REACH
        self.uses = _NO_REACH.uses
        self.changes: dict[tuple[str, Path], Change] = {}  # of local modules, which are sent
        self._parts: set[object] = set()
        self.is_quiet = False
        history.catch_up()
        self._version = history.version
        # Then nothing that an argument brings along can matter.
        self.is_plain = not history.modules and not preset and len(values) == 1

    def extend(self, cutter: Cutter) -> bool:
        """Takes in what a pickler has met. Returns whether that was anything new."""
        found = uses_of(cutter.contents.values())
        if cutter.parts:
            for part in cutter.parts.values():
                if part.token not in self._parts:
                    found |= uses_of(part.contents.values())
            self._parts = {part.token for part in cutter.parts.values()}
        if self.uses.covers(found):
            return False
        self.uses = found if found.covers(self.uses) else self.uses | found
        self.reach = history.reach(self.uses)
        return True

    def new_changes(self, pickled: Cutter) -> list[Change]:
        """The changes to modules that have newly come into reach. `pickled` holds the function."""
        if not self.reach.variables:
            return []
        found = [*history.changes(self.reach), *self._shared_variables(pickled)]
        new = {each[:2]: each for each in found if each[:2] not in self.changes}
        sendable = {place: each for place, each in new.items() if self._can_send(each)}
        self.changes |= sendable
        return list(sendable.values())

    def counted(self) -> Values:
        """The values that belong in a fingerprint. Most functions have none."""
        known = _counted.get(self.reach)
        if known is None or known[0] != (self.values, self._preset):
            _counted.put(self.reach, known := ((self.values, self._preset), self._count()))
        return known[1]

    def _count(self) -> Values:
        values, names = self.values, self.uses.names
        found = settings.counted(process.settings_in(values), self.reach.packages)
        # Workers notice who else reads the command line, but compare it with the launch's.
        arguments = values[ARGUMENTS][1:]
        if arguments != start.arguments[1:] or not names.isdisjoint(_READS_ARGUMENTS):
            found[ARGUMENTS] = arguments
        for name, value in (self._preset | values).items():
            if name == FOLDER or (name.startswith(VARIABLE) and self._may_read(name)):
                found[name] = value
        if syntax.wildcards(names) or names & _LOADS_LIBRARIES or self._extends_path():
            found["@observed"] = True  # keeps out results for which no dependencies were recorded
        return found

    def preset_read(self) -> tuple[str, ...]:
        """The variables that count and are not sent, since each element sets them itself."""
        counted = () if self.is_quiet or not self._preset else self.counted()
        return tuple(name for name in counted if name in self._preset and name not in self.values)

    def constants(self) -> dict[str, Constants]:
        """The constants that the function names, by module, except those that are sent."""
        names, sent = self.reach.uses.names, {(module, *path[:1]) for module, path in self.changes}
        found = {
            module: {
                k: v
                for k, v in history.constants[module].items()
                if k in names and (module, k) not in sent
            }
            for module in (() if self.is_quiet else self.reach.variables)
        }
        return {module: each for module, each in found.items() if each}

    def by_path(self) -> dict[str, object]:
        """All that counts, for a message about what differs from an earlier seed's."""
        counted = {name.lstrip("@"): value for name, value in self.counted().items()}
        return counted | {str(change): change.value for change in self.changes.values()}

    def still_holds(self, values: Values) -> bool:
        """Whether capturing it again would give the same, as far as that is quick to tell."""
        if values != self.values or history.version != self._version:
            return False
        if not self.reach.variables:
            return True
        now = history.changes(self.reach)
        return len(now) == len(self.changes) and all(
            (type(each.value) in ATOMS or each.value is Absent or not each.path)
            and self.changes.get(each[:2], (now,))[-1] is each.value
            for each in now
        )

    def warn(self) -> None:
        """Warns of settings that workers will lack, and of random generators in local modules."""
        warn_of_unlisted(self.reach.packages or self.uses.modules)
        for module in self.reach.variables:
            found = vars(history.modules[module].snapshot.value)
            for key in sorted(found.keys() & self.reach.uses.names):
                if random_warnings.is_generator(found[key]):
                    random_warnings.warn_of_captured(f"{module}.{key}")

    def _can_send(self, change: Change) -> bool:
        if change.value is Absent or can_pickle(change.value):
            return True
        if not self.is_quiet:
            notices.warn(
                f"the script has changed {change}, but its value (a {type(change.value).__name__}) "
                f"cannot be pickled, so calls see what importing {change.module} gives it. If they "
                "need the script's, set it in a function, and give the pool that as initializer=.",
                about=str(change),
            )
        return False

    def _extends_path(self) -> bool:
        return {"sys", "path"} <= self.uses.names and bool({"insert", "append"} & self.uses.names)

    def _may_read(self, variable: str) -> bool:
        """Whether the function may read this variable. Not all count, as libraries set some."""
        name, names = variable.removeprefix(VARIABLE), self.reach.uses.names
        sources = [history.modules[module].source for module in self.reach.variables]
        if variable in self.values or start.script() is None:
            if not names.isdisjoint(READS_ANY_VARIABLE):
                return True
            sources += filter(None, [start.script()])
        return name in names or any(name.encode(errors="replace") in each.text for each in sources)

    def _shared_variables(self, pickled: Cutter) -> Iterator[Change]:
        """After `from model import PARAMS`, the script's copy and the module's must stay one."""
        sent = pickled.contents.keys() | pickled.parts.keys()
        for name, keys in self.reach.variables.items():
            module = history.modules[name].snapshot.value
            if sent.isdisjoint(map(id, [*vars(module).values()])):
                continue
            for key, value in sorted(variables(module).items()):
                if (keys is None or key in keys) and id(value) in sent and not is_value(value):
                    yield Change(name, (key,), value)


def definitions_in(cutter: Cutter) -> dict[int, Any]:
    """The classes, functions and modules that it has pickled, for a handle to remember."""
    groups = [cutter.contents, *(part.contents for part in cutter.parts.values())]
    return {
        key: each
        for group in groups
        for key, each in group.items()
        if isinstance(each, DEFINITIONS)
    }
