"""What can be known of a file that a value stands for: which it is, and whether it has changed."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from swimpool.capture.lru import Lru
from swimpool.capture.pickling.steps import array_type
from swimpool.p2p.wire import MAX_VALUE_BYTES

SETTLED_SECONDS = 2  # a file's times may be this coarse, so a newer one could change unnoticed
MAX_DEVICES = 64
MAX_HASHES = 256
PROC = "/proc/self"

MAX_VIEWS = 32  # of one another. An array of Cython's is its own base
THIS_PROCESS = os.urandom(16)  # in a fingerprint, it keeps other processes from reusing results

mapped_before_pool: set[str] = set()
_hashes: Lru[object, bytes] = Lru(MAX_HASHES)


class Mapping(NamedTuple):
    """A range of this process's memory that shows a file."""

    start: int
    stop: int
    offset: int  # in the file
    path: str  # which does not exist if the file was deleted


def _table(name: str) -> list[bytes]:
    """The lines of one of Linux's tables about this process. Other systems have none."""
    try:
        with open(f"{PROC}/{name}", "rb") as file:
            return file.read().splitlines()
    except OSError:
        return []


def knows_mappings() -> bool:
    return os.path.exists(f"{PROC}/maps")


def mappings() -> list[Mapping]:
    """This process's shared mappings. Private, copy-on-write ones are left out."""
    found = []
    for line in _table("maps"):
        addresses, permissions, offset, _, _, *path = line.split(None, 5)
        if permissions.endswith(b"s"):
            start, stop = (int(each, 16) for each in addresses.split(b"-"))
            found.append(Mapping(start, stop, int(offset, 16), os.fsdecode(b"".join(path))))
    return found


def path_of(descriptor: int, name: str) -> str | None:
    """Where a file that was opened as `name` is now. The script may have changed its folder."""
    for path in map(os.path.realpath, (name, f"{PROC}/fd/{descriptor}")):
        if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
            return path
    return None


def note_shared_pool() -> None:
    """Notes the files that are mapped at `Pool()`. Every element of a shared run opens them."""
    if "numpy" in sys.modules:
        mapped_before_pool.update(mapping.path for mapping in mappings())


def stands_for_file(array: Any) -> bool:
    """Whether it is a view of a `numpy.memmap` or of shared memory, and a copy may not do."""
    if array.base is None or _map_under(array) is None or not array.size:
        return False
    if type(array) is array_type():
        return bool(array.flags.writeable or array.nbytes > MAX_VALUE_BYTES)
    return type(array).__name__ in ("memmap", "recarray")


def is_multiprocessing_array(array: Any) -> bool:
    """Whether it is a view of `multiprocessing.Array` or `RawArray`."""
    return hasattr(_map_under(array), "_wrapper")


def _map_under(view: Any) -> object:
    for _ in range(MAX_VIEWS):
        wrapper = getattr(view, "_wrapper", None)
        if type(view).__name__ == "mmap" or type(wrapper).__module__ == "multiprocessing.heap":
            return view
        view = view.obj if type(view) is memoryview else getattr(view, "base", None)
        if view is None:
            break
    return None


def version(path: str) -> object:
    """Something that differs whenever the file's content may."""
    with open(path, "rb") as file, contextlib.suppress(OSError):
        os.fsync(file.fileno())  # writes to a mapped page change the times only if it was clean
    status = os.stat(path)
    if time.time() - status.st_ctime < SETTLED_SECONDS or _is_in_memory(status.st_dev):
        return THIS_PROCESS
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hashed(what: object, version: object, compute: Callable[[], bytes]) -> bytes:
    """The hash of something in a file, computed once for each `version` that can be trusted."""
    found = None if version is THIS_PROCESS else _hashes.get((what, version))
    if found is None:
        _hashes.put((what, version), found := compute())
    return found


@functools.lru_cache(MAX_DEVICES)
def _is_in_memory(device: int) -> bool:
    """Whether it is a tmpfs, where writes through a map need not change a file's times."""
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    return any(line.split()[2] == number and b" - tmpfs " in line for line in _table("mountinfo"))
