"""A worker's `sys.argv`, which reports its readers. Only those depend on the command line."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from swimpool.capture import naming

_PASS_IT_ON = ("multiprocessing", "joblib", "swimpool")


class WatchedArguments(list[str]):
    def __init__(self, words: Iterable[str], on_read: Callable[[str], None]) -> None:
        """`on_read` gets the name of the user's module whose code looked past the first word."""
        super().__init__(words)
        self._on_read = on_read

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self._tell()
        return super().__getitem__(index)

    def __radd__(self, other: list[str]) -> list[str]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list.copy(self),)

    def _tell(self) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame:
            module = str(frame.f_globals.get("__name__"))
            if not naming.is_library(module):
                self._on_read("__main__" if naming.is_script(module) else module)
                return
            if frame.f_code.co_name == "<module>" or module.startswith(_PASS_IT_ON):
                return
            frame = frame.f_back


def _watched(name: str) -> Callable[..., Any]:
    def method(self: WatchedArguments, *args: object) -> Any:
        self._tell()
        return getattr(list, name)(self, *args)

    return method


for _name in ("iter", "len", "contains", "reversed", "add", "eq", "repr"):
    setattr(WatchedArguments, f"__{_name}__", _watched(f"__{_name}__"))
for _name in ("copy", "index", "count", "pop"):
    setattr(WatchedArguments, _name, _watched(_name))
