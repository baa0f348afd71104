"""A script writes in a folder of its own term. Only the one that finishes the run is published."""

import contextlib
import errno
import os

from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.files import Files


def newest_output_term(directory: RunDirectory) -> int:
    """The last term in which a script began, or 0."""
    try:
        names = os.listdir(directory.inner("outputs"))
    except OSError:
        return 0
    return max((int(name) for name in names if name.isdecimal()), default=0)


def sync_outputs(directory: RunDirectory, term: int) -> None:
    """A full quota may show only here, and must keep the run from counting as finished."""

    def sync() -> None:
        for folder, _, names in os.walk(directory.outputs(term)):
            for path in (os.path.join(folder, name) for name in names):
                if os.path.isfile(path):
                    fd = os.open(path, os.O_RDONLY)
                    try:
                        os.fsync(fd)
                    finally:
                        os.close(fd)

    directory.files.patiently("sync", directory.outputs(term), sync)


def publish(files: Files, folder: str, top: str) -> None:
    """Moves the outputs into place. Any peer may do so, at once or after another was killed."""

    def move_all() -> None:
        with contextlib.suppress(FileNotFoundError):
            # Whoever waits for the run's stdout then finds the other files too.
            for name in sorted(os.listdir(folder), key=lambda name: name == "stdout"):
                _move(folder, name, top)

    files.patiently("publish", folder, move_all)


def _move(folder: str, name: str, top: str) -> None:
    source, target = os.path.join(folder, name), os.path.join(top, name)
    with contextlib.suppress(FileNotFoundError):  # another peer has moved it
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR, errno.ENOTDIR):
                raise
            # An earlier launch's folder is in the way. Only one peer can move it to this name.
            aside = os.path.join(f"{folder}.replaced", name)
            os.makedirs(os.path.dirname(aside), exist_ok=True)
            if not os.path.lexists(aside):
                os.rename(target, aside)
            os.replace(source, target)
