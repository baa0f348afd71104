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

THIS_PROCESS = os.urandom(16)  # in a fingerprint, it keeps other processes from reusing results

mapped_before_pool: set[str] = set()
_hashes: Lru[object, bytes] = Lru(MAX_HASHES)


class Mapping(NamedTuple):
    """A range of this process's memory that shows a file."""

    start: int
    stop: int
    offset: int  # in the file
    path: str  # which does not exist if the file was deleted


def mappings() -> list[Mapping]:
    """The ones that are shared with the file, and not private copies."""
    with open("/proc/self/maps", "rb") as file:
        rows = [
            line.split(None, 5)
            for line in file.read().splitlines()
            if line.split(None, 2)[1].endswith(b"s")
        ]
    found = []
    for addresses, _, offset, _, _, *path in rows:
        start, stop = (int(each, 16) for each in addresses.split(b"-"))
        found.append(Mapping(start, stop, int(offset, 16), os.fsdecode(b"".join(path))))
    return found


def note_shared_pool() -> None:
    """Every element of a shared run gets this far, and so opens the files that are mapped now."""
    if "numpy" in sys.modules:
        mapped_before_pool.update(mapping.path for mapping in mappings())


def stands_for_file(array: Any) -> bool:
    """Whether it is a view of a `numpy.memmap`, and a copy of it may not do."""
    base = array.base
    while base is not None and type(base).__name__ != "mmap":
        base = getattr(base, "base", None)
    if base is None or not array.size:
        return False
    if type(array) is array_type():
        return bool(array.flags.writeable or array.nbytes > MAX_VALUE_BYTES)
    return type(array).__name__ in ("memmap", "recarray")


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
    """There, writes through a map need not change a file's times."""
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    with open("/proc/self/mountinfo", "rb") as file:
        return any(line.split()[2] == number and b" - tmpfs " in line for line in file)
