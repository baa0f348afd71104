"""Requests to compute everything again: an empty file for each launch that was given --fresh.

The first seed of the next launch to begin grants them, and notes that in the ledger. So a request
outlasts a launch whose elements never start, and a takeover does not repeat it.
"""

import contextlib
import os
from urllib.parse import quote

from swimpool.store.directory import RunDirectory

_FOLDER = "fresh"


def request(directory: RunDirectory, launch: str) -> None:
    directory.files.make_folder(directory.inner(_FOLDER))
    directory.files.create_once(_path(directory, launch), b"")


def withdraw(directory: RunDirectory, launch: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_path(directory, launch))


def requests(directory: RunDirectory, launch: str) -> set[str]:
    """All that were ever made. That of `launch` is found even if the listing is stale."""
    own = _path(directory, launch)
    names = [os.path.basename(own)] if os.path.exists(own) else []
    with contextlib.suppress(FileNotFoundError):
        names += os.listdir(directory.inner(_FOLDER))
    return {name for name in names if not name.startswith(".")}


def _path(directory: RunDirectory, launch: str) -> str:
    return directory.inner(_FOLDER, quote(launch, safe=""))
