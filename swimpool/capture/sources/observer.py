"""Finds out, in a worker of a shared run, what its functions depend on."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from typing import Any

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.header import LaunchFacts
from swimpool.capture.pickling.bytecode import ANY_MODULE
from swimpool.capture.sources import imports, project, versions
from swimpool.capture.sources.data_files import DataFile
from swimpool.capture.sources.dependencies import Dependency, Kind, LaunchFiles, pack_record
from swimpool.capture.sources.imports import Source
from swimpool.capture.sources.syntax import ANY_FILE

MAX_DEPENDENCIES = 1024  # of one worker, besides the modules that were sent to it

_SOURCE_READERS = ("importlib._bootstrap_external", "_frozen_importlib_external", "runpy")


@dataclass(eq=False)
class Covered:
    """A function's key, and the local modules that are part of it."""

    key: bytes
    modules: frozenset[str]
    used: set[Dependency] = field(default_factory=set)  # by this function alone
    reported: set[Dependency] = field(default_factory=set)


class Observer:
    """Records dependencies. What is loaded stays so, and counts for every later function too."""

    def __init__(self, launch: LaunchFacts, files: LaunchFiles) -> None:
        self.launch = launch
        self.files = files
        self.function = Covered(b"", frozenset())
        self._began_at = 0.0
        self._found: dict[tuple[str, str], Dependency] = {}
        self._sources: dict[str, Source] = {}  # of the local modules that are loaded
        self._read_by: dict[str, list[Dependency]] = {}  # as they were imported
        self._unforeseen: set[str] = set()  # those that a function's fingerprint did not cover
        self._run: set[Dependency] = set()  # source files that were run, not imported
        self._parsed: dict[Source, Dependency] = {}
        self._libraries = _NativeLibraries()
        self._modules_seen: set[str] = set()
        self._modules_counted = 0
        self._auditing = False
        self.has_news = False

    def begin(self, function: Covered) -> None:
        """A chunk of calls begins."""
        self._began_at = time.time()
        if function is not self.function:
            self.function = function
            self.has_news = True
            if ANY_FILE in function.modules and not self._auditing:
                self._auditing = True
                sys.addaudithook(self._audit)

    def choose(self, found: Source) -> bytes:
        return found.text if self._is_generated(found.path) else self.files.choose_text(found)

    def on_import(self, source: Source, read: Iterable[DataFile]) -> None:
        if not self._is_generated(source.path):
            self._sources[source.module] = source
            self._read_by.setdefault(source.module, []).extend(map(self.files.file, read))
            if source.module not in self.function.modules:
                self._unforeseen.add(source.module)
            self.has_news = True

    def forget_modules(self) -> None:
        """The script has reloaded one, and all are to be imported again."""
        self._sources, self._read_by, self._unforeseen = {}, {}, set()

    def on_arguments_read(self, module: str) -> None:
        if module == "__main__":
            self._on_use(self.files.arguments)
        elif self.files.arguments not in self._read_by.setdefault(module, []):
            self._read_by[module].append(self.files.arguments)  # it may keep what it has read
            self.has_news = True

    def on_class(self, name: str, key: bytes) -> None:
        self._on_use(Dependency(Kind.CLASS, name, key))

    def _on_use(self, dependency: Dependency) -> None:
        """Records a dependency of the present function alone."""
        if dependency not in self.function.used:
            self.function.used.add(dependency)
            self.has_news = True

    def report(self) -> tuple[bytes, bytes] | None:
        """An entry for the ledger, if the present function has new dependencies.

        Raises ImportError if one of them is not the launch's version.
        """
        self.look()
        if not self.has_news:
            return None
        new = self._dependencies() - self.function.reported
        self.has_news = False
        self.function.reported |= new
        return pack_record(self.function.key, new) if new else None

    def look(self) -> None:
        """Notes the native libraries and the packages that have been loaded meanwhile."""
        for path in self._libraries.new():
            if project.is_own_library(path) and not self._is_generated(path):
                self._note(self.files.file(DataFile(path, project.digest_of(path), None, "")))
        if len(sys.modules) != self._modules_counted:
            modules = sys.modules.copy()
            self._modules_counted = len(modules)
            tops = {name for name in modules if "." not in name} - self._modules_seen
            self._modules_seen |= tops
            for name in tops - sys.stdlib_module_names - {"swimpool"}:
                spec = naming.spec_of(modules[name])
                if spec and _is_installed(spec) and versions.counts_by_content(spec):
                    self._note(Dependency(Kind.PACKAGE, name, versions.version_of(spec).encode()))

    def _dependencies(self) -> set[Dependency]:
        covered = self.function.modules
        others = (set(self._sources) if ANY_MODULE in covered else self._unforeseen) - covered
        shared = [*self._found.values(), *(self._module(self._sources[name]) for name in others)]
        shared += [each for name in others | covered for each in self._read_by.get(name, ())]
        for found in shared:
            if found.kind != Kind.ARGUMENTS:
                self._check(found)
        return {*shared, *self.function.used, *(self._run if ANY_FILE in covered else ())}

    def _check(self, found: Dependency) -> None:
        if (self.files.as_pinned(found) or self.files.settle(found)).digest != found.digest:
            raise ImportError(
                f"{found} is not what it was when the launch first used it, and one launch does "
                "not mix two versions. Put it back, or launch the run again: what does not "
                "depend on it is reused."
            )

    def _module(self, source: Source) -> Dependency:
        if source not in self._parsed:
            self._parsed[source] = self.files.module(source.path, source.text)
        return self._parsed[source]

    def _note(self, found: Dependency) -> None:
        if len(self._found) < MAX_DEPENDENCIES:
            self._found[found[:2]] = found
            self.has_news = True
        else:
            notices.warn(
                f"calls load more than {MAX_DEPENDENCIES:,} libraries of the project, and a change "
                "of the others goes unnoticed. After one, launch with --fresh."
            )

    def _is_generated(self, path: str) -> bool:
        """Whether the calls that are running have made it, as a just-in-time compiler does."""
        with contextlib.suppress(OSError):
            return self._began_at <= os.path.getmtime(path) <= time.time()
        return False

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Sees source that is run without an import, as by `runpy` or `exec`."""
        if event != "open" or not isinstance(arguments[0], str | os.PathLike):
            return
        path, caller = os.path.abspath(arguments[0]), sys._getframe(1)
        opener = str(caller.f_globals.get("__name__"))
        if opener in _SOURCE_READERS:  # it may come from its .pyc, but is known by its source
            path = getattr(caller.f_locals.get("self"), "path", path)
        elif naming.is_library(opener) and not opener.startswith("pathlib"):
            return
        if str(path).endswith(".py") and project.contains(path) and not self._is_generated(path):
            is_imported = isinstance(caller.f_locals.get("self"), imports.Loader)
            if not is_imported and (text := imports.read(path)) is not None:
                self._on_run(self._module(Source("", path, False, text))._replace(content=None))

    def _on_run(self, found: Dependency) -> None:
        # It cannot be refused: the script may write such a file anew for each `map`.
        if self.files.settle(found).digest != found.digest:
            notices.warn(
                f"calls run the file {found}, which has changed during this launch, so their "
                "results may come from both versions. If that is not meant, launch the run again."
            )
        if found not in self._run and len(self._run) < MAX_DEPENDENCIES:
            self._run.add(found)
            self.has_news = True


def _is_installed(spec: ModuleSpec) -> bool:
    return not naming.is_local(spec.name, spec.origin or "site-packages")


class _NativeLibraries:
    """Finds the native libraries that Linux has mapped into this process, however they got here."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._last: dict[str, object] = {}
        names = ("statm", "status") if sys.platform == "linux" else ()
        self._files = {name: os.open(f"/proc/self/{name}", os.O_RDONLY) for name in names}

    def new(self) -> list[str]:
        """The paths that are new since last time. It runs often, so cheap tests come first."""
        if not self._files:
            return []
        pages = os.pread(self._files["statm"], 256, 0).split()
        if self._is_as_before("all but data", int(pages[0]) - int(pages[5])):
            return []
        status = os.pread(self._files["status"], 4096, 0)
        if self._is_as_before("code", status.partition(b"VmLib:")[2].partition(b"\n")[0]):
            return []
        rows = (
            line.split(None, 5) for line in (imports.read("/proc/self/maps") or b"").splitlines()
        )
        paths = {row[5] for row in rows if len(row) == 6 and b"x" in row[1]} - self._seen
        self._seen |= paths
        return [os.fsdecode(path) for path in sorted(paths) if os.path.isfile(path)]

    def _is_as_before(self, what: str, size: object) -> bool:
        before, self._last[what] = self._last.get(what), size
        return bool(size) and size == before
