"""The source of the script and of its local modules, to which a launch is pinned."""

import importlib.util
import os
import pkgutil
import re
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec

from swimpool.capture.pickling import naming
from swimpool.capture.pickling.bytecode import ANY_MODULE, DYNAMIC_IMPORTS, absolute, imported
from swimpool.capture.sources import pins
from swimpool.capture.sources.versions import version_of
from swimpool.stealing.names import BlobId, blob_id, digest

# Parsing is fifty times slower. A false match, in a string, only adds a dependency.
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t\f]*(?:from\b[ \t]*([\w. \t]+?)[ \t]*)?\bimport\b[ \t]*"
    r"(\((?:#.*+|[^)#])*+\)|[^\n;#]*)",
    re.MULTILINE,
)
_NOT_A_NAME = re.compile(r"#.*|\bas\s+\w+")


@dataclass(frozen=True, slots=True)
class Source:
    module: str  # "__main__" is the script
    path: str
    is_package: bool
    blob: BlobId


@dataclass(frozen=True, slots=True)
class _Module:
    identity: bytes = b""  # a local file's hash, or an installed package's version
    imports: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # where a local package's submodules are


class Code:
    """What `scan` read. Modules that turn up later are read when a function first needs them."""

    def __init__(self) -> None:
        self.sources: tuple[Source, ...] = ()
        self.blobs: dict[BlobId, bytes] = {}
        self._modules: dict[str, _Module] = {}
        self._read: dict[str, tuple[Source, bytes]] = {}
        self._digests: dict[str, bytes] = {}
        self._lock = threading.Lock()

    @classmethod
    def scan(cls) -> "Code":
        """The running script, the local modules that are loaded, and all that they may import."""
        code = cls()
        code._modules["__main__"] = _Module()  # fingerprints cover only the parts that they use
        roots = [name for name, module in sys.modules.copy().items() if _is_local(name, module)]
        main = sys.modules["__main__"]
        path = getattr(main, "__file__", None)
        if path and (text := _read(path, getattr(main, "__loader__", None))) is not None:
            code._read["__main__"] = Source("__main__", path, False, blob_id(text)), text
            roots += _imports(text, main.__package__)
        code._reach(roots)
        code.sources, code.blobs = code.shipped()
        return code

    def install(self) -> None:
        """From now on, importing a scanned module gives the scanned source."""
        pins.install(
            pins.Pin(s.module, s.path, s.is_package, self.blobs[s.blob]) for s in self.sources
        )

    @property
    def sources_read(self) -> int:
        return len(self._read)

    def shipped(self) -> tuple[tuple[Source, ...], dict[BlobId, bytes]]:
        """The sources that workers get: the scanned ones, and any that turned up later."""
        with self._lock:
            read = [self._read[name] for name in sorted(self._read)]
        return tuple(source for source, _ in read), {source.blob: text for source, text in read}

    def fingerprint(self, module: str) -> bytes:
        """Covers the local sources and the package versions that importing it can reach."""
        if module not in self._digests:
            with self._lock:
                reached = [(name, self._modules[name].identity) for name in self._reach([module])]
            parts = [name.encode() + b" " + known for name, known in sorted(reached) if known]
            self._digests[module] = digest(*parts) if parts else b""
        return self._digests[module]

    def _reach(self, roots: Iterable[str]) -> set[str]:
        reached: set[str] = set()
        waiting = list(roots)
        while waiting:
            name = waiting.pop()
            if name and name not in reached:
                reached.add(name)
                waiting += [name.rpartition(".")[0], *self._module(name).imports]
                if name == ANY_MODULE:
                    waiting += [source.module for source in self.sources]
        return reached

    def _module(self, name: str) -> _Module:
        if name not in self._modules:
            self._modules[name] = self._study(name)
        return self._modules[name]

    def _study(self, name: str) -> _Module:
        parent, _, last = name.rpartition(".")
        folders = self._module(parent).folders if parent else ()
        if last == "*":  # `from package import *` may load any of its modules
            found = pkgutil.iter_modules(folders)
            return _Module(imports=tuple(f"{parent}.{each.name}" for each in found))
        spec = _find(name, folders)
        if spec is None:
            return _Module()
        places = spec.submodule_search_locations
        local_folders = tuple(place for place in places or () if naming.is_local(name, place))
        path = spec.origin if spec.has_location else None
        text = _read(path, spec.loader) if path and naming.is_local(name, path) else None
        if path is None or text is None:
            installed = not parent and name != "swimpool" and name not in sys.stdlib_module_names
            return _Module(version_of(spec).encode() if installed else b"", (), local_folders)
        if not path.endswith(".py"):  # compiled: it counts, but cannot be shipped
            return _Module(blob_id(text), (), local_folders)
        source = Source(name, os.path.abspath(path), places is not None, blob_id(text))
        self._read[name] = source, text
        return _Module(source.blob, _imports(text, spec.parent), local_folders)


def _is_local(name: str, module: object) -> bool:
    spec = naming.spec_of(module)
    if spec is None or spec.name != name or not spec.has_location:
        return False
    return naming.is_local(name, spec.origin or "")


def _find(name: str, folders: tuple[str, ...]) -> ModuleSpec | None:
    """Where an import would find it. This runs none of the user's code."""
    if name in sys.modules:
        spec = naming.spec_of(sys.modules[name])
        return spec if spec is not None and spec.name == name else None
    if "." not in name:
        try:
            return importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
    finders = filter(None, map(pkgutil.get_importer, folders))
    specs = [spec for finder in finders if (spec := finder.find_spec(name)) is not None]
    return next((spec for spec in specs if spec.loader is not None), specs[0] if specs else None)


def _read(path: str, loader: object) -> bytes | None:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
        if hasattr(loader, "archive"):  # a zip file
            return bytes(loader.get_data(path))  # type: ignore[attr-defined]
    except OSError:
        pass
    return None


def _imports(source: bytes, package: str | None) -> tuple[str, ...]:
    text = re.sub(r"\r\n?", "\n", source.decode("utf-8-sig", "replace"))
    found = [ANY_MODULE] if any(name in text for name in DYNAMIC_IMPORTS) else []
    # A backslash continues a statement but not a comment, so read it both ways.
    for reading in {text, text.replace("\\\n", " ")}:
        for origin, listed in _IMPORT.findall(reading):
            names = re.findall(r"\w[\w.]*|\*", _NOT_A_NAME.sub("", listed))
            found += imported("".join(origin.split()), names) if origin else names
    return tuple(absolute(name, package) for name in found)
