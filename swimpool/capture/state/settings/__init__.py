"""Process-wide settings of Python and of libraries: read in the script, applied in a worker.

Some settings belong to a thread or a context. So `read` in the thread that submits, and `apply`
in the one that makes the calls.
"""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterable, Set
from typing import Any

from swimpool import notices
from swimpool.capture.state.settings import filters, listed, logs, unlisted
from swimpool.capture.state.settings.rows import Row, pack, same, unpack

Values = dict[str, Any]  # by the setting's name; plain data, which loads without its library

LOGGING = logs.ROW.name
WARNINGS = filters.ROW.name  # apply it after the function's imports, which "error" could break

TABLE = {row.name: row for row in (*listed.ROWS, unlisted.ROW)}

_ALWAYS_USED = frozenset({"sys", "builtins", "numpy"})
# A package may use the settings of any other, unless it is listed here with those that it uses.
_USES = {
    **dict.fromkeys(("numpy", "scipy", "numba", "torch", "h5py", "gmpy2", "polars"), ""),
    **dict.fromkeys(("jax", "jaxlib"), "jax"),
    **dict.fromkeys(("joblib", "attr", "attrs", "tqdm", "matplotlib"), ""),
    "astropy": "scipy",
    "emcee": "scipy h5py",
    "mpmath": "gmpy2",
    "pandas": "scipy numba csv decimal",
    "sklearn": "scipy pandas polars",
    "sympy": "mpmath gmpy2 decimal",
    "xarray": "scipy pandas",
}

_waiting: dict[str, Values] = {}  # by the module that has yet to be imported


class _Reader:
    """Reads the rows whose modules were loaded when it was made, and only those that changed."""

    def __init__(self) -> None:
        present = [row for row in TABLE.values() if sys.modules.get(row.module) is not None]
        self._rows = [row for row in present if _is_loaded(row.module)]
        # A module that is half imported may finish without adding to sys.modules.
        self.modules = len(sys.modules) if len(self._rows) == len(present) else -1
        self._watches = [_watch(row) for row in self._rows]
        self._last: tuple[list[object], list[Values], Values] = [], [], {}

    def read(self) -> Values:
        old_states, old_parts, values = self._last
        try:
            states = [*map(operator.call, self._watches)]
            if states == old_states:
                return values
        except Exception:
            states = [_state(watch) for watch in self._watches]
        parts = [
            old_parts[i] if old_states and same(states[i], old_states[i]) else _read_row(row)
            for i, row in enumerate(self._rows)
        ]
        values = {name: value for part in parts for name, value in part.items()}
        self._last = states, parts, values
        return values


_reader: _Reader | None = None


def read() -> Values:
    """The settings that are not at their default, and those that wait for their library."""
    global _reader
    if _reader is None or _reader.modules != len(sys.modules):
        _reader = _Reader()
    values = _reader.read().copy()
    for each in _waiting.values():
        values |= each
    return values


def apply(wanted: Values, names: Iterable[str]) -> None:
    """Gives each named setting its wanted value, or its default. This imports no library."""
    for name in sorted(names):
        module = _needs(name)
        waiting = _waiting.pop(module, {})
        waiting.pop(name, None)
        if _is_loaded(module):
            _write(name, wanted)
        elif name in wanted:
            waiting[name] = wanted[name]
        if waiting:
            _waiting[module] = waiting


def awaits(module: str) -> bool:
    return module in _waiting


def on_import(module: str) -> None:
    """Applies the settings that waited for a module, which has just been executed."""
    waiting = _waiting.pop(module, {})
    for name in sorted(waiting):
        _write(name, waiting)


def counted(values: Values, packages: Set[str] | None) -> Values:
    """What goes into the fingerprint of a function that reaches these top-level packages."""
    reaches_all = packages is None or not packages <= _USES.keys() | sys.stdlib_module_names
    used = _ALWAYS_USED.union(*([name, *_USES.get(name, "").split()] for name in packages or ()))
    found = {}
    for name in sorted(values):
        row, option = _split(name)
        package = _needs(name).partition(".")[0]
        if reaches_all or package in used:
            for key, value in row.counted(option, values[name]).items():
                found[_name(row, key)] = value
    return found


def _split(name: str) -> tuple[Row, str]:
    row, _, option = name.partition(":")
    return TABLE[row], option


def _needs(name: str) -> str:
    row, option = _split(name)
    return row.module if row.needs is None else row.needs(option)


def _name(row: Row, option: str) -> str:
    return f"{row.name}:{option}" if option else row.name


def _is_loaded(name: str) -> bool:
    module = sys.modules.get(name)
    # A module that importlib's LazyLoader has put off is executed by any look at its attributes.
    if module is None or type(module).__name__ == "_LazyModule":
        return False
    return not getattr(getattr(module, "__spec__", None), "_initializing", False)


def _watch(row: Row) -> Callable[[], object]:
    library = sys.modules[row.module]
    try:
        if row.watch is not None:
            return row.watch(library)
    except AttributeError:  # the short cut is private to the library, and this version lacks it
        pass
    return functools.partial(row.read, library)


def _state(watch: Callable[[], object]) -> object:
    try:
        return watch()
    except Exception:
        return object()


def _read_row(row: Row) -> Values:
    values = {}
    try:
        library = sys.modules[row.module]
        options, defaults = row.read(library), row.defaults(library)
    except Exception as error:
        _warn(f"the settings of {row.name} cannot be read", error)
        return {}
    for option, value in options.items():
        if not same(value, defaults.get(option)):
            try:
                values[_name(row, option)] = pack(value)
            except Exception as error:
                _warn(f"the setting {_name(row, option)} cannot be sent to workers", error)
    return values


def _write(name: str, wanted: Values) -> None:
    row, option = _split(name)
    try:
        library = importlib.import_module(row.module)
        value = unpack(wanted[name]) if name in wanted else row.defaults(library).get(option)
        row.write(library, option, value)
    except Exception as error:
        _warn(f"the setting {name} cannot be applied in a worker", error)


def _warn(what: str, error: Exception) -> None:
    notices.warn(
        f"{what} ({type(error).__name__}: {error}), so calls may behave otherwise than in the "
        "script. Make the setting in a function, and pass that to the pool as initializer=.",
        about=what,
    )
