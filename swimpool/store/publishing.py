"""Puts the output of a finished run in place.

The claim that ends the run decides whose output it is. Publishing follows, in these steps:

1. An earlier launch's files that the manifest calls stale are moved aside.
2. The script's files are moved into the run directory, and then its stdout.
3. The script's folder, which holds the manifest, is renamed. Only now is the run finished.

Anyone may take these steps, beside others or after they were killed.
"""

import contextlib
import os
import shlex
import time

from swimpool.stealing.claims import Claim, Ending
from swimpool.store.directory import RunDirectory
from swimpool.store.manifest import EARLIER, MANIFEST, Manifest, read_manifest, signature
from swimpool.store.moving import Obstructed, merge, move
from swimpool.store.outputs import Staging

TOUCH_EVERY_S = 0.4
AFTER_OBSTACLE = "Nothing is lost, and this then puts the rest of the output in place:"


def staging_of(directory: RunDirectory, claim: Claim) -> Staging | None:
    """Where the output was written, if this claim finishes the run."""
    if claim.end and claim.end.how is Ending.FINISHED:
        return Staging(directory, claim.end.output_term, claim.seed.id)
    return None


def is_published(directory: RunDirectory, claim: Claim) -> bool:
    """False if the claim finishes the run, and the output is not yet wholly in place."""
    return last_touched(directory, claim) is None


def last_touched(directory: RunDirectory, claim: Claim) -> int | None:
    """A number that keeps changing while anyone publishes. None if nothing is left to publish."""
    if not (staging := staging_of(directory, claim)):
        return None

    def look() -> int | None:
        with contextlib.suppress(FileNotFoundError):
            os.listdir(directory.inner("outputs"))  # after which NFS knows of a rename
        # The first release wrote no manifest, but it too moved stdout last.
        for path in (os.path.join(staging.folder, MANIFEST), f"{staging.printed}/stdout"):
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                return os.fstat(file.fileno()).st_mtime_ns
        return None

    return directory.files.patiently("examine", staging.folder, look)


def publish(directory: RunDirectory, claim: Claim) -> None:
    """Does what is left to do, if anything. Raises Obstructed if that takes the user's help."""
    directory.files.confirm()  # or the claim may be another run's
    staging = staging_of(directory, claim)
    if staging and not is_published(directory, claim):
        try:
            directory.files.patiently("publish", staging.folder, _Publisher(directory, staging).run)
        except Obstructed as error:
            raise Obstructed(f"{error} {AFTER_OBSTACLE} {completing_command(directory)}") from None


def completing_command(directory: RunDirectory) -> str:
    return f"swimpool wait {shlex.quote(directory.path)}"


class _Publisher:
    def __init__(self, directory: RunDirectory, staging: Staging) -> None:
        self._top = directory.path
        self._confirm = directory.files.confirm
        self._staging = staging
        self._touch_at = 0.0

    def run(self) -> None:
        staging = self._staging
        if manifest := read_manifest(staging.folder):
            self._clear(manifest)
        merge(staging.files, self._top, self._touch)
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(staging.files)  # which fails if a stale listing has left something out
        merge(staging.printed, self._top, self._confirm)  # another run would have this name too
        with contextlib.suppress(FileNotFoundError):
            os.rename(staging.folder, staging.published)

    def _clear(self, manifest: Manifest) -> None:
        for name, mark in manifest.stale_files.items():
            self._touch()
            path = os.path.join(self._top, name)
            aside = os.path.join(self._staging.folder, EARLIER, name)
            if signature(path) == mark and os.path.isdir(os.path.dirname(aside)):
                move(path, aside)
        for name in reversed(manifest.stale_folders):
            with contextlib.suppress(OSError):  # it stays if the user has put something there
                os.rmdir(os.path.join(self._top, name))

    def _touch(self) -> None:
        """Shows `swimpool status` that the work goes on."""
        if (now := time.monotonic()) >= self._touch_at:
            self._touch_at = now + TOUCH_EVERY_S
            with contextlib.suppress(OSError):
                os.utime(os.path.join(self._staging.folder, MANIFEST))
