"""Imports that get a module's recorded source, whatever its file holds by now."""

import importlib.util
import linecache
import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import NamedTuple


class Pin(NamedTuple):
    module: str
    path: str
    is_package: bool
    source: bytes


class _PinnedLoader(SourceFileLoader):
    def __init__(self, pin: Pin) -> None:
        super().__init__(pin.module, pin.path)
        self.source = pin.source

    def get_data(self, path: str) -> bytes:
        return self.source if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source, self.path, "exec", dont_inherit=True)  # never from a .pyc


class _PinnedFinder:
    def __init__(self) -> None:
        self.pins: dict[str, Pin] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        pin = self.pins.get(name)
        if pin is not None:
            return importlib.util.spec_from_file_location(
                name,
                pin.path,
                loader=_PinnedLoader(pin),
                submodule_search_locations=[os.path.dirname(pin.path)] if pin.is_package else None,
            )
        if any(other.startswith(name + ".") for other in self.pins):
            # A package without __init__.py, whose folder this host may lack.
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return None


_finder = _PinnedFinder()


def install(pins: Iterable[Pin]) -> None:
    new = {pin.module: pin for pin in pins}
    for pin in new.values():
        _show_in_tracebacks(pin)
    new.pop("__main__", None)
    old = _finder.pins
    if any(name in old and old[name].source != pin.source for name, pin in new.items()):
        for name in old:  # all of them, since they hold references to each other
            if isinstance(getattr(sys.modules.get(name), "__loader__", None), _PinnedLoader):
                del sys.modules[name]
    old.update(new)
    if old and _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _show_in_tracebacks(pin: Pin) -> None:
    try:
        text = importlib.util.decode_source(pin.source)
    except (SyntaxError, UnicodeError):  # importing it will say so
        return
    lines = [line + "\n" for line in text.split("\n")]
    linecache.cache[pin.path] = (len(text), None, lines, pin.path)  # without a time, it stays
