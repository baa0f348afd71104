"""A process's settings, command line, environment and working directory, as one table of values.

Every element runs the code above `Pool()` itself, and its workers inherit the environment and the
folder that it leaves. So of these two, only what the script has changed since is sent.
"""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from swimpool import notices
from swimpool.capture.state import settings
from swimpool.capture.state.arguments import WatchedArguments

Values: TypeAlias = settings.Values

ARGUMENTS = "@argv"
FOLDER = "@folder"
VARIABLE = "@$"  # and then its name; the value is None if it has been unset
MAX_PATH_BYTES = 4096

# What the scheduler or the peer has set for this element or this worker.
_ELEMENTS_OWN = ("TMPDIR", "TMP", "TEMP")
_ELEMENTS_OWN_ENDS = ("_NUM_THREADS", "_MAXIMUM_THREADS", "_VISIBLE_DEVICES", "_DEVICE_ORDINAL")
_PRESET = "_SWIMPOOL_PRESET"
_ORIGINALS = "_SWIMPOOL_ORIGINALS"  # JSON: what the variables were before a client had set them
_NO_SCRIPT = "no script"
_OURS = ("SWIMPOOL_", "_SWIMPOOL_")


def lasting_values() -> Values:
    """The settings and the command line."""
    values = settings.read()
    values[ARGUMENTS] = tuple(list.copy(sys.argv) if isinstance(sys.argv, list) else sys.argv)
    return values


def settings_in(values: Values) -> Values:
    return {name: value for name, value in values.items() if name[0] != "@"}


def changed_variables(before: dict[str, str]) -> Values:
    return {VARIABLE + name: os.environ.get(name) for name in _differing(before)}


def _differing(before: dict[str, str]) -> list[str]:
    now = os.environ
    return [
        name
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name)
        and not (
            name in _ELEMENTS_OWN or name.endswith(_ELEMENTS_OWN_ENDS) or name.startswith(_OURS)
        )
    ]


def note_preset(set_by: str, preset: Values) -> None:
    """Tells this element's workers which variables its script has set, and a digest of its code."""
    os.environ[_PRESET] = "=".join([set_by, *(name.removeprefix(VARIABLE) for name in preset)])


def note_no_script() -> None:
    """Tells this peer's workers that nothing here has run the code above `Pool()`."""
    note_preset(_NO_SCRIPT, {})


def originals(at_start: dict[str, str]) -> dict[str, str]:
    """A variable for a client's new peers, which inherit its environment and may outlive it.

    What it has set holds while their workers start, as LD_LIBRARY_PATH must. Each worker then takes
    that back, so that it has only what comes with a function.
    """
    import json

    return {_ORIGINALS: json.dumps({name: at_start.get(name) for name in _differing(at_start)})}


class Baseline:
    """The environment and the folder with which workers start."""

    def __init__(self) -> None:
        self.has_script = os.environ.get(_PRESET) != _NO_SCRIPT
        if not self.has_script and (saved := os.environ.pop(_ORIGINALS, None)):
            import json

            for name, value in json.loads(saved).items():
                _set_variable(name, value)
        self.folder = _folder()
        self._environment = dict(os.environ)
        self._raw: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self._last = self._raw.copy(), self.folder
        self._changes: Values = {}

    def read(self) -> Values:
        """The values of this process."""
        if self._last != (self._raw, folder := _folder()):
            self._last = self._raw.copy(), folder
            self._changes = changed_variables(self._environment)
            if folder != self.folder:
                self._changes[FOLDER] = folder.removeprefix(os.path.join(self.folder, ""))
        return lasting_values() | self._changes if self._changes else lasting_values()

    def apply(self, wanted: Values, names: Iterable[str], on_read: Callable[[str], None]) -> None:
        """In a worker, sets the named values. `on_read` hears who reads the command line."""
        names = set(names)
        for name in names:
            if name == ARGUMENTS:
                sys.argv = WatchedArguments(wanted.get(name, ("",)), on_read)
            elif name == FOLDER:
                self._enter(os.path.join(self.folder, wanted.get(name, "")))
            elif name.startswith(VARIABLE):
                key = name.removeprefix(VARIABLE)
                _set_variable(key, wanted.get(name, self._environment.get(key)))
        settings.apply(wanted, (name for name in names if name[0] != "@"))

    def adopt_folder(self, folder: str) -> None:
        """The script's working directory replaces this one, if this host has it."""
        if folder != self.folder and os.access(folder, os.X_OK):
            os.chdir(folder)
            self.folder = folder

    def adopt_preset(self, set_by: str, preset: Values) -> None:
        """If this element runs edited code, the launch's variables replace its own."""
        own_code, *own = os.environ.get(_PRESET, set_by).split("=")
        if own_code != set_by:
            for name, value in (dict.fromkeys(own) | preset).items():
                _set_variable(name.removeprefix(VARIABLE), value)
            self._environment = dict(os.environ)

    def compare_preset(self, preset: Values) -> None:
        """The same code may set a variable for its host, or from a file that has been edited."""
        for name, value in preset.items():
            key = name.removeprefix(VARIABLE)
            if self._environment.get(key) != value:
                notices.warn(
                    f"the code above Pool() has not given the environment variable {key} the same "
                    "value in all elements, and each call sees its own element's. If all calls "
                    "need one value, set it below Pool(), or pass it as an argument."
                )

    def _enter(self, folder: str) -> None:
        try:
            os.chdir(folder)
        except OSError as error:
            notices.warn(
                f"the script has changed to the folder {folder}, which workers on "
                f"{os.uname().nodename} cannot enter ({error.strerror}). Their calls look for "
                "relative paths in another folder. Use one that all hosts share.",
                about=FOLDER,
            )


def _folder() -> str:
    """Empty if it has been deleted."""
    getcwd, buffer_type = _getcwd()
    buffer = buffer_type()
    return os.fsdecode(getcwd(buffer, MAX_PATH_BYTES) or b"")


@functools.cache
def _getcwd() -> tuple[Any, Any]:
    """`os.getcwd` gives up the GIL, and a switch of threads would slow each `submit` by a fifth."""
    import ctypes

    getcwd = ctypes.PyDLL(None).getcwd
    getcwd.argtypes, getcwd.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_char_p
    return getcwd, ctypes.c_char * MAX_PATH_BYTES


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
    if name == "TZ":
        time.tzset()
