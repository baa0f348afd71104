"""Native libraries are loaded again by name, and their functions are set up as in the script.

What the script has done inside a library, such as calling its set-up function, stays behind.
"""

import ctypes
import gc
import operator
import os
import pickle
import sys
from typing import Any

from swimpool.capture.lru import Lru
from swimpool.capture.pickling import naming
from swimpool.capture.pickling.libraries import Rule
from swimpool.capture.pickling.reducer import Reducer
from swimpool.capture.pickling.steps import Reduction, Step
from swimpool.capture.stored import libraries as rebuild

MAX_CALLBACKS = 256  # of numba's, which are slow to find by their address

_callbacks: Lru[int | None, Any] = Lru(MAX_CALLBACKS)


def _library(library: Any, _: Reducer) -> Reduction:
    path = library._name and os.fspath(library._name)
    if path and os.sep in path:
        path = os.path.abspath(path)
    # ctypes keeps each function that was looked up. Only those that were set up matter.
    members = {
        key: value
        for key, value in sorted(vars(library).items())
        if key not in ("_name", "_handle", "_FuncPtr")
        and not (isinstance(value, library._FuncPtr) and _is_untouched(value, key))
    }
    uses_errno = bool(library._FuncPtr._flags_ & ctypes._FUNCFLAG_USE_ERRNO)  # type: ignore[attr-defined]
    return type(library), (path, ctypes.DEFAULT_MODE, None, uses_errno), members


def _is_untouched(function: Any, key: str) -> bool:
    return function.__name__ == key and not _settings(function)


def _settings(function: Any) -> dict[str, Any]:
    kind = type(function)
    usual = {"argtypes": getattr(kind, "_argtypes_", None), "restype": kind._restype_}
    found = {key: getattr(function, key) for key in ("argtypes", "restype", "errcheck")}
    return {key: value for key, value in found.items() if value != usual.get(key)}


def _function(function: Any, _: Reducer) -> Reduction:
    kept = function._objects.values() if type(function._objects) is dict else ()
    for each in kept:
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


def _ndpointer(cls: Any, _: Reducer) -> Any:
    if not cls.__base__.__name__.endswith("_ndptr") or naming.is_top_level(cls):
        return NotImplemented
    ndpointer = sys.modules["numpy.ctypeslib"].ndpointer
    return ndpointer, (cls._dtype_, cls._ndim_, cls._shape_, cls._flags_)


RULES = {
    "CDLL": Rule(_library),
    "CFuncPtr": Rule(_function),
    "PyCFuncPtr": Rule(_function),
    "PyCSimpleType": Rule(_ndpointer),
}
