"""What a function turns out to depend on besides its fingerprint, and the launch's version of it.

Reading the source does not tell which modules a call imports by name, or which native libraries
it opens. Workers see that, and record it for the function, as a compiler writes a dependency file.
"""

import contextlib
import enum
import importlib.util
import os
import pickle
from collections.abc import Iterable
from typing import NamedTuple

from swimpool import process
from swimpool.capture.sources import data_files, imports, project, syntax, versions
from swimpool.capture.sources.data_files import DataFile
from swimpool.stealing.ids import digest

RECORD_PREFIX = b"dependencies:"  # of a key in the ledger


class Kind(enum.StrEnum):
    MODULE = "module"  # a file that counts by its code
    FILE = "file"  # one that counts by its bytes
    PACKAGE = "package"  # one that was installed from a folder or a repository
    CLASS = "class"  # one of the script's, which a call needed to unpickle something
    ARGUMENTS = "arguments"  # the command line


class Dependency(NamedTuple):
    kind: str
    name: str  # a path is relative if it is below the working directory
    digest: bytes
    content: bytes | None = None  # without it, an edit cannot be undone

    def __str__(self) -> str:
        if self.kind == Kind.ARGUMENTS:
            return "the command line"
        is_path = self.kind in (Kind.MODULE, Kind.FILE)
        return self.name if is_path else f"the {self.kind} {self.name}"


def pack_record(function_key: bytes, found: Iterable[Dependency]) -> tuple[bytes, bytes]:
    """The key and the value of an entry for the ledger."""
    listed = sorted((str(each.kind), each.name, each.digest) for each in found)
    value = pickle.dumps((function_key, listed))
    return RECORD_PREFIX + digest(function_key, repr(listed).encode()), value


def unpack_record(value: bytes) -> tuple[bytes, list[Dependency]]:
    function_key, listed = pickle.loads(value)
    return function_key, [Dependency(*each) for each in listed]


class LaunchFiles:
    """The first version of each dependency that anyone in a launch has seen.

    Each is a file in `folder`, made by an atomic link. With no folder, nothing is shared.
    """

    def __init__(self, folder: str | None, home: str, arguments: Iterable[str]) -> None:
        """`home` is this element's working directory."""
        self.folder = folder
        self._home = os.path.join(home, "")
        self.arguments = Dependency(Kind.ARGUMENTS, "", digest(*map(os.fsencode, arguments)))
        self._settled: dict[tuple[str, str], Dependency] = {}

    def module(self, path: str, text: bytes) -> Dependency:
        return Dependency(Kind.MODULE, self._name(path), syntax.parse(text).digest, text)

    def file(self, file: DataFile) -> Dependency:
        return Dependency(Kind.FILE, self._name(file.path), file.digest, file.content)

    def path(self, dependency: Dependency) -> str:
        return os.path.join(self._home, dependency.name)

    def as_it_is(self, dependency: Dependency) -> Dependency:
        """Its version on this host, now."""
        kind, name, path = dependency.kind, dependency.name, self.path(dependency)
        if kind == Kind.ARGUMENTS:
            return self.arguments
        if kind == Kind.PACKAGE and (spec := importlib.util.find_spec(name)):
            return Dependency(kind, name, versions.version_of(spec).encode())
        if kind == Kind.MODULE and (text := imports.read(path)) is not None:
            return self.module(path, text)
        if kind == Kind.FILE and os.path.isfile(path):
            return self.file(DataFile.as_it_is(path, ""))
        return Dependency(kind, name, project.MISSING)

    def as_pinned(self, dependency: Dependency) -> Dependency | None:
        """The version that the script has sent along or the launch has settled on, if any."""
        path = self.path(dependency)
        if dependency.kind == Kind.FILE and path in data_files.pinned:
            return self.file(data_files.pinned[path])
        for source in imports.hook.pins.values() if dependency.kind == Kind.MODULE else ():
            if source.path == path:
                return self.module(path, source.text)
        return self._settled.get(dependency[:2])

    def settle(self, found: Dependency) -> Dependency:
        """The launch's version, which is the one that was found if there is none yet."""
        if found[:2] not in self._settled:
            self._settled[found[:2]] = self._share(found) if self.folder else found
        return self._settled[found[:2]]

    def choose_text(self, found: imports.Source) -> bytes:
        mine = self.module(found.path, found.text)
        chosen = self.settle(mine)
        return chosen.content if chosen.content and chosen.digest != mine.digest else found.text

    def choose_file(self, found: DataFile) -> DataFile:
        chosen = self.settle(self.file(found))
        return found._replace(digest=chosen.digest, content=chosen.content)

    def read_all(self) -> list[Dependency]:
        found = [each for name in self._listing() if (each := self._read(name))]
        self._settled.update({each[:2]: each for each in found})
        return found

    def _name(self, path: str) -> str:
        return path.removeprefix(self._home)

    def _share(self, found: Dependency) -> Dependency:
        from swimpool.store.files import Files

        assert self.folder
        name = digest(found.kind.encode(), os.fsencode(found.name)).hex()
        if name not in self._listing():  # looking it up too early would hide it on NFS
            files = Files(process.say)
            # Its peer ends a worker whose run is deleted. Until then it must not make it again.
            inner = os.path.normpath(os.path.join(self.folder, "../../.."))
            files.patiently("find", inner, lambda: os.stat(inner))
            files.make_folder(self.folder)
            files.create_once(
                os.path.join(self.folder, name), pickle.dumps((str(found.kind), *found[1:]))
            )
        return self._read(name) or found

    def _listing(self) -> list[str]:
        with contextlib.suppress(OSError):
            return [n for n in os.listdir(self.folder) if n[0] != "."] if self.folder else []
        return []

    def _read(self, name: str) -> Dependency | None:
        with contextlib.suppress(Exception):  # a damaged one pins nothing
            path = os.path.join(self.folder or "", name)
            return Dependency(*pickle.loads(imports.read(path) or b""))
        return None
