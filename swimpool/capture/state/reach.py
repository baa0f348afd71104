"""Which modules, and which of their variables, a function may use.

This goes by names: a variable of a local module is in reach if the module is, and any code in
reach mentions its name. So it errs towards too much.
"""

import functools
import sys
import types
import warnings
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from swimpool.capture import naming
from swimpool.capture.pickling.bytecode import ANY_MODULE, absolute, facts
from swimpool.capture.sources import imports, syntax
from swimpool.capture.sources.imports import Source
from swimpool.capture.state.members import attributes
from swimpool.capture.state.registrations import Registration, registrations
from swimpool.capture.state.snapshots import Snapshot

MAX_NAME_CHARS = 64
MAX_REMEMBERED = 256
MAX_UNLOADED = 1024  # modules whose uses are remembered

_FINDS_ANY_VARIABLE = frozenset({"getattr", "vars", "globals", "eval", "exec", "__dict__"})
_PLOTS = frozenset({"plot", "hist", "boxplot"})  # methods that draw with matplotlib
DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)


class Uses(NamedTuple):
    names: frozenset[str] = frozenset()  # of variables and attributes, and strings like them
    modules: frozenset[str] = frozenset()

    def __or__(self, other: "Uses") -> "Uses":
        return Uses(self.names | other.names, self.modules | other.modules)

    def covers(self, other: "Uses") -> bool:
        return other.names <= self.names and other.modules <= self.modules


def uses_of(objects: Collection[Any]) -> Uses:
    """The names and modules that these objects use, such as all those in one pickle."""
    kinds = frozenset(map(type, objects))
    wanted = _callable_kinds(kinds)
    return _uses(kinds, frozenset([_about(each) for each in objects if type(each) in wanted]))


@functools.lru_cache(MAX_REMEMBERED)
def _callable_kinds(kinds: frozenset[type]) -> frozenset[type]:
    """Those of the types whose instances are callable or are modules."""
    return frozenset(
        kind
        for kind in kinds
        if issubclass(kind, types.ModuleType) or any("__call__" in vars(k) for k in kind.__mro__)
    )


def _about(each: Any) -> tuple[Any, ...]:
    """Its module and its name, and for a function its code and where that runs."""
    if type(each) is types.FunctionType:
        home, package = map(each.__globals__.get, ("__name__", "__package__"))
        return each.__module__, each.__qualname__, each.__code__, home, package
    if issubclass(type(each), types.ModuleType):
        return str(attributes(each).get("__name__")), ""
    if issubclass(type(each), DEFINITIONS):
        return str(each.__module__ or "builtins"), each.__qualname__
    own = attributes(each)  # a wrapper, such as numba's, has its function's names
    name = own.get("__qualname__") or own.get("__name__")
    return str(own.get("__module__") or "builtins"), str(name)


@functools.lru_cache(MAX_REMEMBERED)
def _uses(kinds: frozenset[type], found: frozenset[tuple[Any, ...]]) -> Uses:
    names: set[str] = set()
    modules: set[str] = set()
    for module, name, *function in (*map(_about, kinds), *found):
        modules.add(str(module))
        if name and not naming.is_library(str(module)):
            names.add(name.partition(".")[0])
        if function and not naming.is_library(str(function[1])):
            code, home, package = function
            names |= names_in(code)
            modules |= {str(home), *(absolute(each, package) for each in facts(code).imports)}
    return Uses(frozenset(names), frozenset(modules))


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

    @functools.cached_property
    def registrations(self) -> frozenset[Registration]:
        return registrations(self.source, attributes(self.snapshot.value))

    def forget_uses(self) -> None:
        """Call this when its snapshot has changed."""
        self._uses.clear()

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
    return [each for each in found if isinstance(type(each), Hashable)]


@dataclass(frozen=True, eq=False)
class Reach:
    uses: Uses
    variables: dict[str, frozenset[str] | None]  # by local module; None means all of them
    registrars: tuple[str, ...] = ()  # local modules whose import extends a library that is in use

    @functools.cached_property
    def packages(self) -> frozenset[str] | None:
        """The top-level names of the installed packages in reach. None if any may be."""
        if ANY_MODULE in self.uses.modules:
            return None
        tops = {name.partition(".")[0] for name in self.uses.modules} - {"swimpool", "__main__", ""}
        if not tops.isdisjoint({"pandas", "xarray"}) and not _PLOTS.isdisjoint(self.uses.names):
            tops.add("matplotlib")
        local = {name.partition(".")[0] for name in self.variables}
        return frozenset(n for n in tops - local if n not in sys.modules or naming.is_library(n))


def _uses_of_unloaded(name: str, *, may_extend_path: bool) -> Uses:
    """What a module uses that only workers import. It may read one that the script has changed."""
    spec = imports.locate(name)
    if spec is None:
        return Uses(modules=frozenset([ANY_MODULE] if may_extend_path and "." not in name else []))
    source = imports.source_of(spec)
    return _uses_of_text(source, spec.parent) if source else Uses()


@functools.lru_cache(MAX_UNLOADED)
def _uses_of_text(source: Source, package: str | None) -> Uses:
    names = names_in(compile_quietly(source))
    found = [*syntax.imports_in(source.text, package), source.module.rpartition(".")[0]]
    return Uses(names, frozenset(filter(None, found + syntax.wildcards(names)[:1])))


def find_reach(uses: Uses, tracked: Mapping[str, Module]) -> Reach:
    names, modules = set(uses.names), set(uses.modules)
    done: set[tuple[str, str]] = set()
    looked_up = {ANY_MODULE}
    registrars: set[str] = set()
    while True:
        size = len(names), len(modules)
        packages = {name.partition(".")[0] for name in modules}
        for name in tracked.keys() - registrars:
            if any(each.concerns(packages, names) for each in tracked[name].registrations):
                registrars.add(name)
                modules.add(name)
                names |= names_in(tracked[name].code)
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
            in_order = tuple(name for name in tracked if name in registrars)
            return Reach(found, dict.fromkeys(sorted(modules & tracked.keys()), keys), in_order)
