"""The launch's own version of its source and data files, whatever they hold by now."""

import importlib.util
import linecache
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

from swimpool.capture.naming import spec_of
from swimpool.capture.sources import data_files
from swimpool.capture.sources.data_files import DataFile
from swimpool.capture.sources.imports import Loader, Source, hook


class Pins(NamedTuple):
    sources: tuple[Source, ...] = ()
    files: tuple[DataFile, ...] = ()  # that modules read as they are imported

    @property
    def script(self) -> Source | None:
        return next((each for each in self.sources if each.module == "__main__"), None)

    def as_plain(self) -> tuple[list[tuple[object, ...]], ...]:
        """The pins as built-in values, since a stored pickle must not name these classes."""
        return tuple([tuple(each) for each in part] for part in self)

    @classmethod
    def from_plain(cls, plain: Iterable[Iterable[Iterable[object]]]) -> "Pins":
        sources, files = plain
        return cls(tuple(map(Source._make, sources)), tuple(map(DataFile._make, files)))

    def moved(self, old: str, new: str) -> "Pins":
        """The same, for an element that has its own copy of the folder `old`."""

        def move(path: str) -> str:
            return new + path.removeprefix(old) if path.startswith(old + os.sep) else path

        return Pins(
            tuple(each._replace(path=move(each.path)) for each in self.sources),
            tuple(each._replace(path=move(each.path)) for each in self.files),
        )

    def also_in(self, old: str, new: str) -> "Pins":
        """The same, for a worker that finds files by relative paths in another folder."""
        return self if old == new else Pins(self.sources, self.files + self.moved(old, new).files)

    def install(self) -> bool:
        """Returns whether that has replaced another version, as after a reload in the script."""
        new = {source.module: source for source in self.sources}
        for source in new.values():
            show_in_tracebacks(source)
        new.pop("__main__", None)
        loaders = {
            name: getattr(spec_of(m), "loader", None) for name, m in sys.modules.copy().items()
        }
        loaded = {name: each.source for name, each in loaders.items() if isinstance(each, Loader)}
        old, files = loaded | hook.pins, {file.path: file for file in self.files}
        replaces = any(old.get(name, new[name]).text != new[name].text for name in new) or any(
            data_files.pinned.get(path, file).digest != file.digest for path, file in files.items()
        )
        for name in loaded if replaces else ():  # all, since they hold references to each other
            del sys.modules[name]
        hook.pins.update(new)
        data_files.pinned.update(files)
        return replaces


def show_in_tracebacks(source: Source) -> None:
    try:
        text = importlib.util.decode_source(source.text)
    except (SyntaxError, UnicodeError):  # importing it will say so
        return
    lines = [line + "\n" for line in text.split("\n")]
    linecache.cache[source.path] = (len(text), None, lines, source.path)  # with no time, it stays
