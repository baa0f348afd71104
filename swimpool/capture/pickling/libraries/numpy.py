"""Arrays that are views of a file, as `numpy.memmap` makes them, and ufuncs made by the script.

A writable view travels as its file, and only to workers on the script's host: hosts write whole
pages back, and would undo each other's writes. No fingerprint can tell whether a call's writes are
still in the file, so another process never reuses its result.

A read-only view travels as its file unless it is small. A result is always a copy.
"""

import os
import pickle
import sys
from typing import Any

from swimpool import notices
from swimpool.capture import naming
from swimpool.capture.pickling import files
from swimpool.capture.pickling.libraries import Hashed, Pickler, Rule
from swimpool.capture.pickling.steps import Unkeyed
from swimpool.capture.stored import libraries as rebuild
from swimpool.p2p.wire import MAX_VALUE_BYTES

numpy = sys.modules["numpy"]

MIN_FILE_BYTES = 1 << 20  # a smaller read-only view is quicker to copy than to open
MAX_HASHED_BYTES = MAX_VALUE_BYTES  # a larger one counts by its file's size and times


def _array(array: Any, pickler: Pickler) -> Any:
    return NotImplemented if pickler.for_script else _as_file(array)


def _as_file(array: Any) -> Any:
    if not files.stands_for_file(array):
        return NotImplemented
    if not array.flags.writeable and array.nbytes < MIN_FILE_BYTES:
        return NotImplemented
    if files.is_multiprocessing_array(array):
        reason = "it is multiprocessing's shared memory, which workers do not share"
        return _copy(array, reason, "Have the calls return their data")
    address = array.__array_interface__["data"][0]
    mapping = next((each for each in files.mappings() if each.start <= address < each.stop), None)
    if mapping is None and _mode(array) != "c" and not files.knows_mappings():
        advice = "Have the calls return their data"
        return _copy(array, "a memmap is sent as its file only on Linux", advice)
    if mapping is None:
        return _copy(array, 'it was opened with mode "c", so its changes are not in its file')
    path = mapping.path
    if not os.path.isfile(path):
        advice = "Keep it in a file that has a name until the calls are done"
        return _copy(array, "its file has been deleted, or never had a name", advice)
    if path in files.mapped_before_pool and _mode(array) == "w+":
        reason = f'every element of this run empties {path} when it opens it with mode "w+"'
        return _copy(array, reason, "Create it below Pool(), where only the seed runs")
    offset = address - mapping.start + mapping.offset
    view = (path, type(array), array.dtype, offset, array.shape, array.strides)
    if array.flags.writeable:
        return rebuild.writable_map, (
            view,
            Unkeyed(rebuild.file_identity(path)),
            files.THIS_PROCESS,
        )
    version = files.version(path)
    stamp = rebuild.file_stamp(path)
    if array.nbytes > MAX_HASHED_BYTES:
        return rebuild.read_only_map, (view, stamp, None, version)
    content = files.hashed(view, version, lambda: rebuild.array_hash(array))
    return rebuild.read_only_map, (view, stamp, content)


def _mode(array: Any) -> str | None:
    while array is not None and not isinstance(array, numpy.memmap):
        array = getattr(array, "base", None)
    return getattr(array, "mode", None)


def _copy(array: Any, reason: str, advice: str = "") -> Any:
    """For a map whose file is of no use. With `advice`, writes to the copy would be lost."""
    if array.nbytes > MAX_VALUE_BYTES:
        raise pickle.PicklingError(
            f"this memmap of {array.nbytes >> 20} MiB is too large to copy, and {reason}. "
            + (f"{advice}." if advice else 'Save it to a file, and open that with mode "r".')
        )
    if not (advice and array.flags.writeable):
        return NotImplemented
    message = f"what a call writes to this array would be lost, since {reason}. {advice}."
    return rebuild.refusing_copy, (numpy.array(array), message)


def _array_key(array: Any) -> Any:
    reduction = _as_file(array)
    if reduction is NotImplemented:
        return reduction
    make, (view, *details) = reduction
    if make is rebuild.writable_map:
        notices.warn(
            f"calls can write to the memmap {view[0]}, so they run only on the seed's host, and a "
            'new seed makes them all again. Open it with mode "r" if they only read it, or have '
            "them return their data.",
            "writable memmap",
        )
    if make is rebuild.read_only_map and (content := details[1]):  # as if it were a copy
        make, (_, *arguments), _ = numpy.empty(0).__reduce__()
        return (
            make,
            (type(array), *arguments),
            (1, array.shape, array.dtype, array.flags.fnc, Hashed(content)),
        )
    return reduction


def _ufunc(ufunc: Any, _: Pickler) -> Any:
    """It is pickled as a name, which a worker must find in a module."""
    name = ufunc.__name__
    if vars(sys.modules["__main__"]).get(name) is not ufunc or hasattr(ufunc, "__module__"):
        return NotImplemented
    if naming.is_script(pickle.whichmodule(ufunc, name)):  # type: ignore[attr-defined]
        raise pickle.PicklingError(
            f"the script's ufunc {name!r} is compiled code, which cannot be sent. Move it to a "
            'module that the script imports, or, with numba, leave out target="parallel".'
        )
    return NotImplemented


RULES = {"ndarray": Rule(_array, _array_key), "ufunc": Rule(_ufunc)}
