"""Which files are the user's own, and what they hold."""

import hashlib
import io
import os
import sys

from swimpool.capture import naming
from swimpool.stealing.ids import DIGEST_BYTES, digest

MAX_HASHED_BYTES = 64 << 20  # a larger file counts by its size and time
MISSING = b""

_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/opt/", "/dev/", "/var/", "/tmp/")

folders: set[str] = set()  # of the script, of its modules, and where it was started


def include(*more: str) -> None:
    for folder in more:
        folders.update({os.path.abspath(folder), os.path.realpath(folder)} - {os.sep})


def contains(path: str) -> bool:
    """Whether it lies in the project, and not in a cache or an installation there."""
    return any(path.startswith(top + os.sep) and _is_plain(path, top) for top in folders)


def is_own_library(path: str) -> bool:
    """Whether a native library is the user's own: in the project, or elsewhere as in ~/lib."""
    if contains(path):
        return True
    elsewhere = (*_SYSTEM, os.path.join(os.environ.get("TMPDIR") or "/tmp", ""))
    if path.startswith(elsewhere) or not _is_plain(path, ""):
        return False
    return os.path.exists(path) and os.stat(path).st_uid == os.getuid()


def digest_of(path: str) -> bytes:
    try:
        with io.FileIO(path) as file:  # `open` may be watched
            info = os.fstat(file.fileno())
            if info.st_size > MAX_HASHED_BYTES:
                return digest(f"{info.st_size} {info.st_mtime_ns // 10**9}".encode())
            return hashlib.file_digest(file, "sha256").digest()[:DIGEST_BYTES]
    except OSError:
        return MISSING


def _is_plain(path: str, top: str) -> bool:
    between = os.path.dirname(path).removeprefix(top).split(os.sep)
    installations = [each + os.sep for each in (sys.prefix, sys.base_prefix)]
    return (
        naming.is_local("", path)
        and not any(name.startswith(".") or name == "__pycache__" for name in between)
        and not any(
            path.startswith(each) and not (top + os.sep).startswith(each) for each in installations
        )
    )
