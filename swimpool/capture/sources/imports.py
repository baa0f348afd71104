"""An import hook that tells a watcher of each local module, and runs the very source that it saw.

`import swimpool` installs it, so it imports little until a local module turns up.
"""

import contextlib
import importlib.util
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple, Protocol

from swimpool.capture import naming

CACHE_TRUST_S = 2.0  # a .pyc knows its source by size and whole seconds, so it can miss an edit


class Source(NamedTuple):
    module: str  # "__main__" is the script
    path: str
    is_package: bool
    text: bytes


class Watcher(Protocol):
    def choose(self, found: Source) -> bytes:
        """The text to run for a module that is not pinned."""

    def importing(
        self, module: ModuleType, source: Source
    ) -> contextlib.AbstractContextManager[Any]:
        """Surrounds the execution of a local module."""

    def after_library(self, name: str) -> Callable[[str], None] | None:
        """What to call once this installed module has been executed, if anything."""


class Loader(SourceFileLoader):
    def __init__(self, source: Source) -> None:
        super().__init__(source.module, source.path)
        self.source = source

    def exec_module(self, module: ModuleType) -> None:
        if _is_for_watcher():
            super().exec_module(module)
            return
        watcher = hook.watcher()
        if self.name not in hook.pins:
            self.source = self.source._replace(text=watcher.choose(self.source))
        with watcher.importing(module, self.source):
            super().exec_module(module)

    def get_data(self, path: str) -> bytes:
        if path == self.path:
            return self.source.text
        if path.endswith(".pyc"):
            return super().get_data(path)
        with open(path, "rb") as file:  # for `pkgutil.get_data`, which is thereby watched
            return file.read()

    def get_code(self, fullname: str) -> CodeType | None:
        if self._may_use_cache():
            return super().get_code(fullname)
        return compile(self.source.text, self.path, "exec", dont_inherit=True)

    def _may_use_cache(self) -> bool:
        if read(self.path, self) != self.source.text:
            return False
        try:
            cached_at = os.path.getmtime(importlib.util.cache_from_source(self.path))
            return not 0 <= os.path.getmtime(self.path) - cached_at < CACHE_TRUST_S
        except OSError:
            return True


class _Hook:
    def __init__(self) -> None:
        self.pins: dict[str, Source] = {}  # these are imported whatever their files hold by now
        self.watcher: Callable[[], Watcher]
        self.watches_libraries = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if pin := self.pins.get(name):
            folders = [os.path.dirname(pin.path)] if pin.is_package else None
            return importlib.util.spec_from_file_location(
                name, pin.path, loader=Loader(pin), submodule_search_locations=folders
            )
        if any(other.startswith(name + ".") for other in self.pins):
            # A package without __init__.py, whose folder this host may lack.
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (each for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or not spec.has_location:
            return spec
        if type(spec.loader) is SourceFileLoader and (source := source_of(spec)):
            spec.loader = Loader(source)
        elif self.watches_libraries and (then := self.watcher().after_library(name)):
            _follow_execution(spec.loader, then)
        return spec


hook = _Hook()


def install(watcher: Callable[[], Watcher], *, watches_libraries: bool = False) -> None:
    hook.watcher, hook.watches_libraries = watcher, watches_libraries
    if hook not in sys.meta_path:
        # Other hooks, such as pytest's, keep their turn. Ours comes just before the path's.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), hook)


def when_imported(spec: ModuleSpec, then: Callable[[], None]) -> None:
    """Calls `then` at the end of an import that is under way, which Python marks on the spec."""

    class Finishing(ModuleSpec):
        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if name == "_initializing" and not value:
                object.__setattr__(self, "__class__", ModuleSpec)
                then()

    if type(spec) is ModuleSpec:
        spec.__class__ = Finishing


def source_of(spec: ModuleSpec) -> Source | None:
    """The source that a local module's file holds now. None for any other module."""
    path = spec.origin or ""
    if not (spec.has_location and path.endswith(".py") and naming.is_local(spec.name, path)):
        return None
    text, is_package = read(path, spec.loader), spec.submodule_search_locations is not None
    return None if text is None else Source(spec.name, os.path.abspath(path), is_package, text)


def locate(name: str) -> ModuleSpec | None:
    """Where an import would find a top-level module or a local one. It runs no code of theirs."""
    if name in sys.modules:
        spec = naming.spec_of(sys.modules[name])
        return spec if spec is not None and spec.name == name else None
    if name in hook.pins:
        return hook.find_spec(name)
    if "." not in name:
        try:
            return importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
    import pkgutil

    finders = filter(None, map(pkgutil.get_importer, local_folders(name.rpartition(".")[0])))
    specs = [spec for finder in finders if (spec := finder.find_spec(name)) is not None]
    return next((spec for spec in specs if spec.loader is not None), specs[0] if specs else None)


def local_folders(package: str) -> list[str]:
    spec = locate(package) if package else None
    places = spec.submodule_search_locations if spec else None
    return [place for place in places or () if naming.is_local(package, place)]


def local_modules(skip: set[str] | None = None) -> list[ModuleType]:
    """The loaded local modules that are not in `skip`. All names looked at are added to it."""
    modules, skip = sys.modules.copy(), set() if skip is None else skip
    names = [name for name in modules if name not in skip]
    skip.update(names)
    return [
        modules[name]
        for name in names
        if (spec := naming.spec_of(modules[name])) is not None
        and spec.name == name
        and spec.has_location
        and naming.is_local(name, spec.origin or "")
    ]


def read(path: str, loader: object = None) -> bytes | None:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with io.FileIO(path) as file:  # `open` may be watched
                return file.readall()
        if hasattr(loader, "archive"):  # a zip file
            return bytes(loader.get_data(path))  # type: ignore[attr-defined]
    return None


def _is_for_watcher() -> bool:
    """Whether the watcher is itself being imported, and needs a module that passes for local."""
    frame: FrameType | None = sys._getframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_name == "<module>" and name.startswith("swimpool."):
            return True
        frame = frame.f_back
    return False


def _follow_execution(loader: Any, then: Callable[[str], None]) -> None:
    def exec_module(module: ModuleType) -> None:
        del loader.exec_module
        loader.exec_module(module)
        then(module.__name__)

    loader.exec_module = exec_module
