"""Native libraries are loaded again by name, and their functions are set up as in the script.

A worker first imports the modules that hold a library, since they may set it up. What the script
itself has done inside a library stays behind.
"""

import ctypes
import gc
import itertools
import operator
import os
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

from swimpool.capture import naming
from swimpool.capture.lru import Lru
from swimpool.capture.pickling.libraries import Pickler, Rule, users_modules
from swimpool.capture.pickling.steps import Reduction, Step
from swimpool.capture.stored import libraries as rebuild

MAX_CALLBACKS = 256  # of numba's, which are slow to find by their address
MAX_SEARCHED_ITEMS = 64  # of a module's dict, list or object, which may hold a library

_callbacks: Lru[int | None, Any] = Lru(MAX_CALLBACKS)


def _library(library: Any, pickler: Pickler) -> Reduction:
    path = library._name and os.fspath(library._name)
    if path and os.sep in path:
        path = os.path.abspath(path)
    uses_errno = bool(library._FuncPtr._flags_ & ctypes._FUNCFLAG_USE_ERRNO)  # type: ignore[attr-defined]
    loaded = Step(type(library), path, ctypes.DEFAULT_MODE, None, uses_errno)
    holders = [] if pickler.for_script else _holders(library, path or "")
    # The modules come first, since they may load other libraries that this one needs.
    return operator.getitem, ((*holders, loaded), -1), _members(library)


def _members(library: Any) -> dict[str, Any]:
    """ctypes keeps each function that was looked up. Only those that were set up matter."""
    return {
        key: value
        for key, value in sorted(vars(library).items())
        if key not in ("_name", "_handle", "_FuncPtr")
        and not (isinstance(value, library._FuncPtr) and _is_untouched(value, key))
    }


def _holders(library: Any, path: str) -> list[object]:
    """The modules that hold it or its functions: the user's, and those of its own package."""
    folders = set(path.split(os.sep))
    users = {name for name in users_modules() if not naming.is_script(name)}
    return [
        module
        for name, module in sys.modules.copy().items()  # in the order in which their imports ended
        if name in users or (name.partition(".")[0] in folders and naming.is_library(name))
        if library._handle in map(_handle_of, _values_in(module))
    ]


def _values_in(module: object) -> Iterator[object]:
    """A module's variables, and the items of those that are containers."""
    for key, value in [*getattr(module, "__dict__", {}).items()]:
        if key.startswith("__") or issubclass(type(value), types.ModuleType):
            continue
        yield value
        if type(value) is types.SimpleNamespace:
            value = vars(value)
        if type(value) in (dict, list, tuple):
            items = value.values() if type(value) is dict else value
            yield from [*itertools.islice(items, MAX_SEARCHED_ITEMS)]


def _handle_of(value: Any) -> int | None:
    """The handle of a library, or of a function's library. It is the same at every load."""
    if issubclass(type(value), ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return next(filter(None, map(_handle_of, _kept_by(value))), None)
    return value._handle if issubclass(type(value), ctypes.CDLL) else None


def _kept_by(function: Any) -> list[Any]:
    """What a ctypes function keeps alive: its library, or the Python function that it calls."""
    return [*function._objects.values()] if type(function._objects) is dict else []


def _is_untouched(function: Any, key: str) -> bool:
    return function.__name__ == key and not _settings(function)


def _settings(function: Any) -> dict[str, Any]:
    kind = type(function)
    usual = {"argtypes": getattr(kind, "_argtypes_", None), "restype": kind._restype_}
    found = {key: getattr(function, key) for key in ("argtypes", "restype", "errcheck")}
    return {key: value for key, value in found.items() if value != usual.get(key)}


def _function(function: Any, _: Pickler) -> Reduction:
    for each in _kept_by(function):
        if isinstance(each, ctypes.CDLL) and hasattr(function, "__name__"):
            made = Step(operator.getitem, each, function.__name__)
            break
        if type(each).__name__ == "CThunkObject":
            code = next(
                x for x in gc.get_referents(each) if callable(x) and not isinstance(x, type)
            )
            made = Step(operator.call, type(function), code)
            break
    else:
        made = Step(getattr, _numba_callback(function), "ctypes")
    return made.function, made.arguments, _settings(function), None, None, rebuild.assign


def _numba_callback(function: Any) -> Any:
    address = ctypes.cast(function, ctypes.c_void_p).value
    kind = getattr(sys.modules.get("numba.core.ccallback"), "CFunc", None)
    if kind is not None and _callbacks.get(address) is None:
        for each in gc.get_referrers(kind):
            if type(each) is kind and each.address == address:
                _callbacks.put(address, each)
    if _callbacks.get(address) is None:
        raise pickle.PicklingError(
            "this ctypes function is known only by its address, which means nothing to a worker. "
            "Take it from its library by name, as in library.function, or make it inside the call."
        )
    return _callbacks.get(address)


def _ndpointer(cls: Any, _: Pickler) -> Any:
    if not cls.__base__.__name__.endswith("_ndptr") or naming.is_top_level(cls):
        return NotImplemented
    ndpointer = sys.modules["numpy.ctypeslib"].ndpointer
    return ndpointer, (cls._dtype_, cls._ndim_, cls._shape_, cls._flags_)


RULES = {
    "CDLL": Rule(_library, watched=_members),
    "CFuncPtr": Rule(_function, watched=_settings),
    "PyCFuncPtr": Rule(_function, watched=_settings),
    "PyCSimpleType": Rule(_ndpointer),
}
