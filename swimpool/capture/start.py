"""The script as it was when it imported swimpool, from which point its imports are watched."""

import contextlib
import os
import sys
from types import CodeType, FrameType

from swimpool.capture.sources import imports
from swimpool.capture.sources.imports import Source

arguments = tuple(sys.argv)

first_path = sys.path[0] if sys.path else ""

first_folder = os.curdir
with contextlib.suppress(OSError):  # it may have been deleted
    first_folder = os.getcwd()

_environment = dict(os.environ)
_scripts: dict[object, Source | None] = {}


def executed() -> list[tuple[CodeType, int]]:
    """The script's code that is under way in this thread, and how far it has got."""
    found = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") == "__main__":
            found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return found


def script() -> Source | None:
    """The script's source, as it was when first asked for. None in a notebook or at a prompt."""
    global arguments
    main = sys.modules.get("__main__")
    if sys.argv[:1] == ["-m"]:  # `python -m` is still importing the packages above the module
        return None
    if main not in _scripts:
        if arguments[:1] == ("-m",):
            arguments = (*sys.argv[:1], *arguments[1:])
        path, loader = getattr(main, "__file__", None), getattr(main, "__loader__", None)
        text = imports.read(path, loader) if path else None
        _scripts.clear()
        _scripts[main] = (
            Source("__main__", os.path.abspath(path), False, text) if path and text else None
        )
    return _scripts[main]


def begin_again(stored: Source) -> None:
    """This process now runs a script that is not what its file holds."""
    global arguments
    arguments, _scripts[sys.modules["__main__"]] = tuple(sys.argv), stored


def environment() -> dict[str, str]:
    """The environment with which the process was started."""
    if not (data := imports.read("/proc/self/environ")):
        return _environment
    pairs = (os.fsdecode(item).partition("=") for item in data.split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def folder() -> str:
    """The folder in which the process was started, as far as the script's path tells."""
    path = getattr(sys.modules["__main__"], "__file__", "")
    if arguments and path.endswith(os.sep + arguments[0]):
        return path.removesuffix(arguments[0])
    return first_path if getattr(sys.modules["__main__"], "__spec__", None) else first_folder
