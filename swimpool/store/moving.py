"""Moves a folder's content into another, beside what is there already.

Each step is atomic, so several processes may do it at once, or one after another was killed.
"""

import contextlib
import errno
import os
from collections.abc import Callable

from swimpool.store.files import RunDirectoryError
from swimpool.store.outputs import sync_file

_FINAL = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY),
    *(errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG),
}


class Obstructed(RunDirectoryError):
    """An output cannot take its place until the user does something."""


def merge(source: str, target: str, on_step: Callable[[], None] = lambda: None) -> None:
    """Empties `source`. A file replaces a file of its name; the rest of `target` stays as it is."""
    try:
        names = os.listdir(source)
    except FileNotFoundError:
        return
    # Whoever waits for the run's stdout then finds the other files too.
    for name in sorted(names, key=lambda name: (name == "stdout", name)):
        on_step()
        move(os.path.join(source, name), os.path.join(target, name), on_step)


def move(source: str, target: str, on_step: Callable[[], None] = lambda: None) -> None:
    """Moves a file, or merges a folder, unless another process has done so."""
    try:
        if not _is_folder(source):
            if os.path.isdir(target) and not os.path.islink(source):  # a link to one counts too
                raise IsADirectoryError(errno.EISDIR, target)
            if not _rename(source, target):
                _copy(source, target)
                os.unlink(source)
        elif os.path.isdir(target) or not _rename(source, target):
            with contextlib.suppress(FileExistsError):
                os.mkdir(target, 0o700)
            merge(source, target, on_step)
            os.rmdir(source)  # which fails if a stale listing has left something out
    except OSError as error:
        if not os.path.lexists(source):
            return
        if error.errno not in _FINAL:
            raise
        if error.errno in (errno.EISDIR, errno.ENOTDIR):
            kind, other = ("folder", "file") if _is_folder(source) else ("file", "folder")
            raise Obstructed(
                f"the output has a {kind} that belongs at {target}, where there is a {other} "
                "already. Move that away."
            ) from None
        raise Obstructed(
            f"cannot move {source} to {target}: {error.strerror}. Put that right."
        ) from None


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _rename(source: str, target: str) -> bool:
    """False if they are on different file systems, as where a user's folder is a link."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _copy(source: str, target: str) -> None:
    import shutil

    draft = os.path.join(os.path.dirname(target), f".draft-{os.urandom(8).hex()}")
    try:
        shutil.copy2(source, draft, follow_symlinks=False)
        if not os.path.islink(draft):
            sync_file(draft)
        if os.path.lexists(source):  # or it was published meanwhile, and perhaps again since
            os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
