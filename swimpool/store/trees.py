"""Copies and packs a folder that something may still be writing to."""

import contextlib
import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator
from typing import TypeAlias

Listing: TypeAlias = dict[str, tuple[int, int]]  # each path's size and time


class TooLarge(Exception):
    """The argument is the size in bytes."""


def listing(folder: str) -> Listing:
    """What changes when any file in the folder does."""
    found: Listing = {}
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                info = os.lstat(path := os.path.join(parent, name))
                found[path] = info.st_size, info.st_mtime_ns
    return found


def size_bytes(path: str) -> int:
    """Of a file, or of all in a folder. Links are not followed."""
    with contextlib.suppress(OSError):
        info = os.lstat(path)
        if not stat.S_ISDIR(info.st_mode):
            return info.st_size
        return sum(size_bytes(os.path.join(path, name)) for name in os.listdir(path))
    return 0


def copy(source: str, draft: str, target: str) -> None:
    """`target` appears whole, as `source` was at one moment. Otherwise this raises OSError."""
    try:
        with _unchanged(source):
            _copy(source, draft)
        os.rename(draft, target)
    finally:
        remove(draft)


def pack(folder: str, most_bytes: int) -> bytes:
    """The folder as it was at one moment. Raises OSError if it changes meanwhile."""
    import tarfile

    file = io.BytesIO()
    with _unchanged(folder) as listed:
        if (size_bytes := sum(size for size, _ in listed.values())) > most_bytes:
            raise TooLarge(size_bytes)
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.add(folder, os.curdir)
    return file.getvalue()


def unpack(data: bytes, folder: str) -> None:
    import tarfile

    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        archive.extraction_filter = lambda member, _: member  # a peer of this run has packed it
        archive.extractall(folder)


def remove(path: str) -> None:
    """A file or a folder, as far as that is possible."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)


@contextlib.contextmanager
def _unchanged(folder: str) -> Iterator[Listing]:
    yield (before := listing(folder))
    if listing(folder) != before:
        raise OSError(errno.EBUSY, f"something keeps writing to {folder}")


def _copy(source: str, target: str) -> None:
    """Unlike `shutil.copytree`, it raises the first error as it is, and skips pipes and sockets."""
    os.mkdir(target)
    for entry in list(os.scandir(source)):
        if entry.is_dir(follow_symlinks=False):
            _copy(entry.path, os.path.join(target, entry.name))
        elif entry.is_symlink() or entry.is_file():
            shutil.copy2(entry.path, os.path.join(target, entry.name), follow_symlinks=False)
