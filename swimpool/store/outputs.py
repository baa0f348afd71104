"""Where a script's stdout and files wait until the run finishes. Each script has its own place."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial

from swimpool.store.background import in_background
from swimpool.store.directory import RunDirectory
from swimpool.store.files import numbers_in

MAX_SYNCS = 16  # at a time


class Staging:
    """The folders of the script that began in a term.

    The script holds plain paths, and may use them after its run was deleted and begun again. So
    their name includes its peer's id, which no other run has.
    """

    def __init__(self, directory: RunDirectory, term: int, peer: bytes) -> None:
        self.printed = directory.outputs(term)
        self.folder = f"{self.printed}.{peer.hex()}"
        self.files = os.path.join(self.folder, "files")
        self.published = f"{self.printed}.published"  # the name of `folder` afterwards


def newest_output_term(directory: RunDirectory) -> int:
    """The last term in which a script began, or 0."""
    return max(numbers_in(directory.inner("outputs")), default=0)


def sync_outputs(directory: RunDirectory, staging: Staging) -> None:
    """A full quota may show only here, and must keep the run from counting as finished."""

    def sync() -> None:
        syncs: deque[Callable[[], None]] = deque()
        for folder, _, names in (*os.walk(staging.printed), *os.walk(staging.folder)):
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                syncs.append(in_background(partial(sync_file, path)))
                if len(syncs) == MAX_SYNCS:
                    syncs.popleft()()
        for wait in syncs:
            wait()

    directory.files.patiently("sync", staging.folder, sync)


def sync_file(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
