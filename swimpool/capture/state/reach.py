"""Which modules, and which of their variables, a function may use.

This goes by names: a variable of a local module is in reach if the module is, and any code in
reach mentions its name. So it errs towards too much.
"""

import functools
import operator
import sys
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from swimpool.capture.pickling import naming
from swimpool.capture.pickling.bytecode import ANY_MODULE, absolute, facts
from swimpool.capture.sources import imports
from swimpool.capture.sources.imports import Source
from swimpool.capture.state.snapshots import Snapshot

MAX_NAME_CHARS = 64

_FINDS_ANY_VARIABLE = frozenset({"getattr", "vars", "globals", "eval", "exec", "__dict__"})
DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_OWN_NAMES = operator.attrgetter("__module__", "__qualname__")


class Uses(NamedTuple):
    names: frozenset[str] = frozenset()  # of variables and attributes, and strings like them
    modules: frozenset[str] = frozenset()

    def __or__(self, other: "Uses") -> "Uses":
        return Uses(self.names | other.names, self.modules | other.modules)

    def covers(self, other: "Uses") -> bool:
        return other.names <= self.names and other.modules <= self.modules


def uses_of(objects: Iterable[Any]) -> Uses:
    """For all that a pickle holds, or that a value refers to."""
    names: set[str] = set()
    modules: set[str] = set()
    objects = list(objects)
    kinds: set[Any] = set(map(type, objects))
    wanted = {kind for kind in kinds if issubclass(kind, DEFINITIONS) or _is_callable(kind)}
    for each in [*kinds, *(each for each in objects if type(each) in wanted)]:
        if isinstance(each, types.ModuleType):
            modules.add(each.__name__)
            continue
        # A wrapper, such as numba's, has the module and the name of the function in it.
        about = _OWN_NAMES(each) if isinstance(each, DEFINITIONS) else _wrapped_names(each)
        modules.add(module := str(about[0] or "builtins"))
        if not naming.is_library(module):
            names.add(str(about[1]).partition(".")[0])
        if type(each) is types.FunctionType:
            home, package = map(each.__globals__.get, ("__name__", "__package__"))
            if not naming.is_library(str(home)):
                names |= names_in(each.__code__)
                modules |= {
                    str(home),
                    *(absolute(n, package) for n in facts(each.__code__).imports),
                }
    return Uses(frozenset(names), frozenset(modules))


@functools.lru_cache(maxsize=1024)
def _is_callable(kind: type) -> bool:
    return any("__call__" in vars(each) for each in kind.__mro__)


def _wrapped_names(wrapper: object) -> tuple[object, object]:
    own = getattr(wrapper, "__dict__", {})
    return own.get("__module__"), own.get("__qualname__") or own.get("__name__")


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> frozenset[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= names_in(constant)
        elif type(constant) is str and len(constant) <= MAX_NAME_CHARS and constant.isidentifier():
            names.add(constant)
    return frozenset(names)


class Module:
    """A local module as its import left it."""

    def __init__(self, source: Source, snapshot: Snapshot) -> None:
        self.source = source
        self.snapshot = snapshot
        self._uses: dict[str, Uses] = {}

    @functools.cached_property
    def code(self) -> types.CodeType:
        return compile_quietly(self.source)

    def uses(self, key: str) -> Uses:
        """What using one of its variables may use in turn."""
        if key not in self._uses:
            snapshot = (self.snapshot.members or {}).get(key)
            uses = uses_of(objects_in(snapshot) if snapshot else ())
            for each in self.code.co_consts:  # a decorator may have hidden the function
                if isinstance(each, types.CodeType) and each.co_name == key:
                    uses |= Uses(names_in(each))
            self._uses[key] = uses
        return self._uses[key]


def compile_quietly(source: Source) -> types.CodeType:
    import warnings

    with warnings.catch_warnings(action="ignore"):  # the import has given them
        try:
            return compile(source.text, source.path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):  # it has been edited since
            return compile("", source.path, "exec")


def objects_in(snapshot: Snapshot) -> list[Any]:
    found: list[Any] = []
    waiting, met = [snapshot], {snapshot}
    for each in waiting:
        found += [each.value, *each.links]
        inner = [part for part in (each.members or {}).values() if part not in met]
        met.update(inner)
        waiting += inner
    return found


@dataclass(frozen=True)
class Reach:
    uses: Uses
    variables: dict[str, frozenset[str] | None]  # by local module; None means all of them

    @functools.cached_property
    def packages(self) -> frozenset[str] | None:
        """The top-level names of the others. None if there is no telling."""
        if ANY_MODULE in self.uses.modules:
            return None
        tops = {name.partition(".")[0] for name in self.uses.modules} - {"swimpool", "__main__", ""}
        local = {name.partition(".")[0] for name in self.variables}
        return frozenset(n for n in tops - local if n not in sys.modules or naming.is_library(n))


def _uses_of_unloaded(name: str, *, may_extend_path: bool) -> Uses:
    """A module that only calls import may still read one that the script has changed."""
    spec = imports.locate(name)
    if spec is None:
        return Uses(modules=frozenset([ANY_MODULE] if may_extend_path and "." not in name else []))
    if (source := imports.source_of(spec)) is None:
        return Uses()
    code = compile_quietly(source)
    found = [absolute(each, spec.parent) for each in facts(code).imports]
    return Uses(names_in(code), frozenset([*found, name.rpartition(".")[0] or name]))


def find_reach(uses: Uses, tracked: Mapping[str, Module]) -> Reach:
    names, modules = set(uses.names), set(uses.modules)
    done: set[tuple[str, str]] = set()
    looked_up = {ANY_MODULE}
    while True:
        size = len(names), len(modules)
        for name in modules - sys.modules.keys() - looked_up:
            looked_up.add(name)
            more = _uses_of_unloaded(name, may_extend_path="path" in names)
            names |= more.names
            modules |= more.modules
        finds_any = ANY_MODULE in modules or not names.isdisjoint(_FINDS_ANY_VARIABLE)
        if ANY_MODULE in modules:
            modules.update(tracked)
        modules.update(
            name
            for name in tracked
            if (parts := name.rpartition("."))[0] in modules and (finds_any or parts[2] in names)
        )
        for name in modules & tracked.keys():
            module = tracked[name]
            for key in module.snapshot.members or ():
                if (finds_any or key in names) and (name, key) not in done:
                    done.add((name, key))
                    names |= module.uses(key).names
                    modules |= module.uses(key).modules
        if size == (len(names), len(modules)):
            found = Uses(frozenset(names), frozenset(modules))
            keys = None if finds_any else found.names
            return Reach(found, dict.fromkeys(sorted(modules & tracked.keys()), keys))
