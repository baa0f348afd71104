"""Finds the files that the script has open, and that another element's script would empty."""

import contextlib
import gc
import io
import os
import stat
import sys
import tempfile

from swimpool.script.replay.leftovers import start_of_process_s

_OPEN_FILES = "/proc/self/fd"
_HDF5 = b"\x89HDF\r\n\x1a\n"  # netCDF-4 too


def emptied_on_opening() -> list[str]:
    """The system does not remember how a file was opened, so this asks Python's file objects.

    These do not tell "w+b" from "r+b", nor does HDF5 tell "w" from "a". Such a file counts if it
    has changed since the process started.
    """
    if not (paths := _writable()):
        return []
    modes: dict[int, str] = {}
    for each in gc.get_objects():
        with contextlib.suppress(AttributeError, ValueError):  # it is closed, or has no file
            if type(each) is io.FileIO:
                modes.setdefault(each.fileno(), each.mode)
            elif type(each) is io.TextIOWrapper and type(each.buffer) is io.BufferedRandom:
                modes[each.fileno()] = each.mode

    def is_emptied(fd: int, path: str) -> bool:
        mode = modes.get(fd) or ("rb+" if _is_hdf5(fd) else "")
        if mode == "rb+":
            is_temporary = os.path.dirname(path) == tempfile.gettempdir()
            return os.fstat(fd).st_mtime >= start_of_process_s() and not is_temporary
        return "w" in mode and not path.endswith(".lock")

    return sorted({path for fd, path in paths.items() if is_emptied(fd, path)})


def _writable() -> dict[int, str]:
    """Plain files with a name, other than those that the process was given by its parent."""
    found = {}
    for name in os.listdir(_OPEN_FILES) if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            fd, link = int(name), os.path.join(_OPEN_FILES, name)
            status, can_write = os.fstat(fd), os.lstat(link).st_mode & stat.S_IWUSR
            if fd > 2 and can_write and stat.S_ISREG(status.st_mode) and status.st_nlink:
                found[fd] = os.readlink(link)
    streams = {os.path.realpath(os.path.join(_OPEN_FILES, name)) for name in "12"} if found else ()
    return {fd: path for fd, path in found.items() if path not in streams}


def _is_hdf5(fd: int) -> bool:
    try:
        return os.pread(fd, len(_HDF5), 0) == _HDF5
    except OSError:
        return False
