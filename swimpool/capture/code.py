"""The source of the script and of its local modules, and the fingerprint of a module."""

import functools
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from swimpool.capture import naming, start
from swimpool.capture.pickling.bytecode import ANY_MODULE
from swimpool.capture.sources import imports, syntax
from swimpool.capture.sources.imports import Source
from swimpool.capture.sources.pins import Pins
from swimpool.capture.sources.syntax import ANY_FILE
from swimpool.capture.sources.versions import version_of
from swimpool.capture.state.history import history
from swimpool.stealing.ids import blob_id, digest

_WILDCARDS = (ANY_MODULE, ANY_FILE)


@dataclass(frozen=True)
class _Module:
    source: Source | None = None
    package: str | None = None
    version: bytes = b""  # of an installed package, or the hash of a compiled local module
    members: tuple[str, ...] = ()  # what `from package import *` may load
    is_installed: bool = False

    @functools.cached_property
    def parsed(self) -> syntax.Parsed:
        if self.source is None:
            return syntax.Parsed(self.version, self.members)
        return syntax.parse(self.source.text, self.package)

    def imported(self) -> tuple[str, ...]:
        return syntax.imports_in(self.source.text, self.package) if self.source else self.members


class _Closure(NamedTuple):
    """Of what importing a module can reach."""

    key: bytes
    local: frozenset[str]
    packages: tuple[tuple[str, str], ...]


class Code:
    """The sources that `scan` has read. Others are read when a function first needs them."""

    def __init__(self) -> None:
        self._script: tuple[Source, ...] = ()
        self._modules = dict.fromkeys(_WILDCARDS, _Module(version=b"any"))
        self._modules["__main__"] = _Module()  # it counts only by the parts that a function uses
        self._sources: dict[str, Source] = {}
        self._closures: dict[str, _Closure] = {}
        self._refreshed = -1  # at this version of the history
        self._reloads = len(history.reloaded)
        self._lock = threading.RLock()

    @classmethod
    def scan(cls) -> "Code":
        """The running script, the local modules that are loaded, and all that they may import."""
        code, roots = cls(), [module.__name__ for module in imports.local_modules()]
        if script := start.script():
            code._script = (script,)
            roots += syntax.imports_in(script.text, sys.modules["__main__"].__package__)
        code._reach(roots, _Module.imported)
        return code

    @property
    def version(self) -> object:
        """Changes whenever `pins` does."""
        return len(self._sources), history.version

    def pins(self) -> Pins:
        """The scanned sources and any that turned up later, with the files that they have read."""
        with self._lock:
            self._forget_reloaded()
            sources = [self._sources[name] for name in sorted(self._sources)]
        return Pins((*self._script, *sources), history.pins().files)

    def fingerprint(self, module: str) -> bytes:
        """Covers the local code and the package versions that importing it can reach."""
        return self._closure(module).key

    def reached(self, module: str) -> frozenset[str]:
        """The local modules that its fingerprint covers, and wildcards for any others."""
        return self._closure(module).local

    def packages(self, module: str) -> tuple[tuple[str, str], ...]:
        """The installed packages that its fingerprint covers, with their versions."""
        return self._closure(module).packages

    def refresh(self) -> None:
        """For a script that is not pinned: takes in what it has imported, or would import now."""
        with self._lock:
            history.catch_up()
            has_imported = self._refreshed != history.version
            for name, known in list(self._modules.items()):
                may_differ = has_imported or (known.source and name not in sys.modules)
                if may_differ and name != "__main__" and name not in _WILDCARDS:
                    is_library = name in sys.modules and naming.is_library(name)
                    if not is_library and self._study(name) != known:
                        history.note_change(name)
            self._forget_reloaded()
            if self._refreshed != history.version:
                self._reach((m.__name__ for m in imports.local_modules()), _Module.imported)
                self._refreshed = history.version

    def _closure(self, module: str) -> _Closure:
        with self._lock:
            self._forget_reloaded()
            if module not in self._closures:
                names = sorted(self._reach([module], lambda each: each.parsed.imports))
                identities = ((n, self._modules[n].parsed.digest + history.key(n)) for n in names)
                parts = [name.encode() + b" " + known for name, known in identities if known]
                local = frozenset(n for n in names if n in self._sources or n in _WILDCARDS)
                installed = (n for n in names if self._modules[n].is_installed)
                packages = tuple((n, self._modules[n].version.decode()) for n in installed)
                self._closures[module] = _Closure(digest(*parts) if parts else b"", local, packages)
            return self._closures[module]

    def _forget_reloaded(self) -> None:
        names, self._reloads = history.reloaded[self._reloads :], len(history.reloaded)
        for name in names:
            self._closures.clear()
            self._modules[name] = self._study(name)

    def _reach(
        self, roots: Iterable[str], imported: Callable[[_Module], Iterable[str]]
    ) -> set[str]:
        reached: set[str] = set()
        waiting = list(roots)
        while waiting:
            name = waiting.pop()
            if name and name not in reached:
                reached.add(name)
                waiting += [name.rpartition(".")[0], *imported(self._module(name))]
        return reached

    def _module(self, name: str) -> _Module:
        if name not in self._modules:
            self._modules[name] = self._study(name)
        return self._modules[name]

    def _study(self, name: str) -> _Module:
        parent, _, last = name.rpartition(".")
        if last == "*":
            found = pkgutil.iter_modules(imports.local_folders(parent))
            return _Module(members=tuple(f"{parent}.{each.name}" for each in found))
        spec = imports.locate(name)
        if spec is None:
            return _Module()
        if source := history.source_of(spec):
            self._sources[name] = source
            return _Module(source, spec.parent)
        is_local = spec.has_location and naming.is_local(name, spec.origin or "")
        if is_local and (compiled := imports.read(spec.origin or "")) is not None:
            return _Module(version=blob_id(compiled))
        if parent or name == "swimpool" or name in sys.stdlib_module_names:
            return _Module()
        return _Module(version=version_of(spec).encode(), is_installed=True)
