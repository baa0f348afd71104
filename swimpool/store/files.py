"""File operations that hold on a network file system at its worst. All of them may block."""

import contextlib
import errno
import os
import time
from collections.abc import Callable
from typing import TypeVar

from swimpool.store.background import in_background
from swimpool.store.writes import Write

FIRST_PAUSE_S = 0.02
LAST_PAUSE_S = 1.0
QUIET_S = 2.0  # a new file's absence is not worth a message before this
REPEAT_S = 30.0
_FINAL = {errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP}
FULL = {errno.ENOSPC, errno.EDQUOT}

T = TypeVar("T")


class RunDirectoryError(OSError):
    """The run directory cannot be used, and waiting will not help."""


class Files:
    def __init__(self, say: Callable[[str], None], *, persistent: bool = False) -> None:
        """If `persistent`, even errors that look final are waited out: there is work at stake."""
        self.say = say
        self._persistent = persistent
        self.confirm: Callable[[], None] = lambda: None  # see `RunDirectory.bind`

    def patiently(self, doing: str, path: str, action: Callable[[], T]) -> T:
        """Repeats an action until it works, and says what it is waiting for."""
        began, pause_s, said_at = time.monotonic(), FIRST_PAUSE_S, None
        while True:
            try:
                result = action()
            except RunDirectoryError:
                raise
            except OSError as error:
                self.confirm()
                if error.errno in _FINAL and not self._persistent:
                    raise RunDirectoryError(
                        f"cannot {doing} {path}: {error.strerror}. Set SWIMPOOL_RUN to a folder "
                        "that every host can write."
                    ) from None
                now, absent = time.monotonic(), isinstance(error, FileNotFoundError)
                if now >= (began + QUIET_S * absent if said_at is None else said_at + REPEAT_S):
                    said_at = now
                    self.say(f"cannot {doing} {path}: {_explain(error, path)}")
                if absent:
                    _refresh(path)
                time.sleep(pause_s)
                pause_s = min(2 * pause_s, LAST_PAUSE_S)
            else:
                if said_at is not None:
                    self.say(f"could {doing} {path} at last")
                return result

    def make_folder(self, path: str) -> None:
        def make() -> None:
            self.confirm()
            with contextlib.suppress(FileExistsError):
                os.makedirs(path, 0o700)
            os.listdir(path)

        self.patiently("make", path, make)

    def read(self, path: str, limit: int = -1) -> bytes:
        """Reads a file that is known to exist, though this host may not see it yet."""

        def read() -> bytes:
            with open(path, "rb") as file:
                return file.read(limit)

        return self.patiently("read", path, read)

    def write_at(self, path: str, data: bytes, offset: int, *, sync: bool = True) -> None:
        self.patiently(
            "write", path, lambda: Write(path, [data], offset, self.confirm).finish(sync=sync)
        )

    def create_once(self, path: str, data: bytes, first: Callable[[], None] | None = None) -> bool:
        """Makes the file, whole, unless it exists. Returns whether it holds `data`.

        `first` runs while the data is synced, and the file appears only if that has returned.
        It reads the file back, because over NFS `link` may report failure after succeeding.
        """
        folder = os.path.dirname(path)
        draft = os.path.join(folder, f".draft-{os.urandom(8).hex()}")

        def link() -> None:
            if not _link(draft, path):  # some file systems also refuse it when the path exists
                _check_links(draft)

        try:
            if first:
                written = in_background(lambda: self.write_at(draft, data, 0))
                try:
                    first()
                finally:
                    written()
            else:
                self.write_at(draft, data, 0)
            self.patiently("create", path, link)
            return self.read(path, len(data)) == data
        finally:
            with contextlib.suppress(OSError):
                if not _leads_to(path, draft):
                    os.unlink(draft)


def names_in(folder: str) -> list[str]:
    """The names in a folder, or none if it cannot be listed right now."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def numbers_in(folder: str) -> list[int]:
    """Those of `names_in` that are numbers, such as terms."""
    return [int(name) for name in names_in(folder) if name.isdecimal()]


def content_of(path: str, limit: int = -1) -> bytes:
    """A file's first `limit` bytes, or none if it cannot be read right now."""
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError:
        return b""


def _leads_to(path: str, draft: str) -> bool:
    """BeeGFS can be set to make a symbolic link where a hard one is asked for."""
    return os.path.islink(path) and os.readlink(path).endswith(os.path.basename(draft))


def _link(source: str, target: str) -> bool:
    """Makes a hard link, unless the target exists. False if the file system refuses to."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        return False
    return True


def _check_links(draft: str) -> None:
    if not _link(draft, draft + "-link"):
        raise RunDirectoryError(
            f"the file system of {os.path.dirname(draft)} has no hard links, by which peers agree "
            "on a seed. Set SWIMPOOL_RUN to a folder on another one."
        )
    os.unlink(draft + "-link")


def _refresh(path: str) -> None:
    """Listing the folders above a file usually ends a cached absence."""
    for _ in range(3):
        path = os.path.dirname(path)
        with contextlib.suppress(OSError):
            os.listdir(path)
            return


def _explain(error: OSError, path: str) -> str:
    if isinstance(error, FileNotFoundError) and os.path.islink(path):
        return "it is a link to a file that is missing. If that lasts, use another run directory."
    if isinstance(error, FileNotFoundError):
        return "this host does not see it. A new file can take a minute to show; still trying."
    if error.errno in FULL:
        return f"{error.strerror}. Free some space: the run waits for that, and loses nothing."
    return f"{error.strerror or error}; still trying."
