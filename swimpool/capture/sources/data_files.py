"""The project's files that a local module reads as it is imported, which count as its code.

While such a module runs, `open` is replaced by one that notes them, and that serves the launch's
version of a file which has been edited since. An audit hook would see the same, but could never
be removed, and slows code that calls `id` a lot, such as `copy.deepcopy`, to half its speed.
"""

import builtins
import contextlib
import functools
import io
import os
import sys
import tokenize  # noqa: F401 (it keeps the real `open`, so that showing source is not reading data)
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from swimpool import notices
from swimpool.capture.sources import project, syntax
from swimpool.capture.sources.imports import Source, read

MAX_FILES = 256  # for one module
MAX_KEPT_BYTES = 4 << 20  # of a larger file only the digest is kept, so an edit cannot be undone

# These took their own reference to `open` when they were imported.
_OTHER_NAMES = {"bz2": "_builtin_open", "lzma": "_builtin_open", "tarfile": "bltn_open"}


class DataFile(NamedTuple):
    path: str
    digest: bytes
    content: bytes | None
    module: str  # that read it

    @classmethod
    def as_it_is(cls, path: str, module: str) -> "DataFile":
        is_small = os.path.getsize(path) <= MAX_KEPT_BYTES
        return cls(path, project.digest_of(path), read(path) if is_small else None, module)


class Reading:
    """What one module has read."""

    def __init__(self, module: str, choose: "Callable[[DataFile], DataFile] | None") -> None:
        self.module = module
        self._choose = choose
        self._is_choosing = False
        self.files: dict[str, DataFile] = {}  # in the version that it got
        self.written: set[str] = set()

    def on_open(self, path: str) -> bytes | None:
        """Returns what to serve in place of the file, if anything."""
        if path in self.written or self._is_choosing:
            return None
        found, wanted = self.note(path), pinned.get(path)
        if found and not wanted and self._choose:
            self._is_choosing = True  # which opens files too
            try:
                wanted = self._choose(found)
            finally:
                self._is_choosing = False
        if wanted is None or wanted.content is None or (found and found.digest == wanted.digest):
            return None
        self.files[path] = wanted._replace(module=self.module)
        return wanted.content

    def note(self, path: str) -> DataFile | None:
        if not (project.contains(path) and os.path.isfile(path)):
            return None
        if len(self.files) >= MAX_FILES:
            notices.warn(
                f"the module {self.module} reads more than {MAX_FILES} files as it is imported, "
                "and an edit of the others goes unnoticed. After one, launch with --fresh."
            )
            return None
        found = self.files[path] = DataFile.as_it_is(path, self.module)
        return found

    def add_named(self, module: ModuleType, source: Source) -> None:
        """Adds the files that its source names, since a library such as h5py opens them from C."""
        for path in syntax.files_read(source.text, vars(module)):
            if path not in self.files and path not in self.written:
                self.note(path)


class _Open:
    """Stands in for `open`. A function would become a method if a class kept it, unlike `open`."""

    def __init__(self, real: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self.real = real

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if _readings and isinstance(file, str | os.PathLike) and isinstance(mode, str):
            path, reading = os.path.abspath(os.fsdecode(file)), _readings[-1]
            if not set(mode).isdisjoint("wax+"):
                reading.written.add(path)
                reading.files.pop(path, None)
            elif (content := reading.on_open(path)) is not None:
                return self._serve(content, mode, *args, **kwargs)
        return self.real(file, mode, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (builtins, "open")

    def _serve(self, content: bytes, *args: Any, **kwargs: Any) -> Any:
        import tempfile

        with tempfile.TemporaryFile() as copy:
            copy.write(content)
            copy.seek(0)
            return self.real(os.dup(copy.fileno()), *args, **kwargs)


pinned: dict[str, DataFile] = {}  # by path
_readings: list[Reading] = []  # of the imports under way, the innermost last
_open = _Open(io.open)


@contextlib.contextmanager
def watching(
    module: ModuleType, source: Source, choose: Callable[[DataFile], DataFile] | None = None
) -> Iterator[Reading]:
    """Surrounds an import. `choose` gives the launch's version of a file that is not pinned."""
    include_folder_of(source)
    reading = Reading(source.module, choose)
    _readings.append(reading)
    _replace(_open.real, _open)
    try:
        yield reading
    finally:
        _readings.remove(reading)
        if not _readings:
            _replace(_open, _open.real)
    reading.add_named(module, source)


def include_folder_of(source: Source) -> None:
    """Makes the folder from which it was imported a part of the project."""
    levels = source.module.count(".") + source.is_package + 1
    project.include(os.path.join(source.path, *[os.pardir] * levels))


def warn_of_added(paths: Iterable[str], began_s: float) -> None:
    """Warns of new files that an import has read here, but not in the launch's first seed."""
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            if max(os.stat(path).st_ctime, os.lstat(path).st_ctime) > began_s:
                _warn_of_other_input(path, "added or changed")


def warn_of_removed(expected: Iterable[DataFile], read: Iterable[str]) -> None:
    """Warns of deleted files. A module that checks for one first never gets the pinned copy."""
    names = set(map(os.path.basename, read))
    for file in expected:
        if os.path.basename(file.path) not in names and not os.path.exists(file.path):
            _warn_of_other_input(file.path, "removed")


def _warn_of_other_input(path: str, what: str) -> None:
    notices.warn(
        f"{path} was {what} during this launch, and a module looks for it as it is imported. So "
        "results may come from both versions of that module. If that is not meant, launch the "
        "run again with --fresh.",
        about=f"changed file: {path}",
    )


def _replace(old: object, new: object) -> None:
    places: list[tuple[dict[Any, Any], Any]] = [(vars(builtins), "open"), (vars(io), "open")]
    places += [(vars(sys.modules[m]), key) for m, key in _OTHER_NAMES.items() if m in sys.modules]
    if openers := getattr(sys.modules.get("numpy.lib._datasource"), "_file_openers", None):
        places.append((openers._file_openers, None))  # for loadtxt and genfromtxt
    for table, key in places:
        if table.get(key) is old:
            table[key] = new
