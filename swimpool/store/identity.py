"""Whether a path still leads to the run that a process has joined.

A user may delete a run and begin another at the same path while an old element lives. The
credentials are random and made with the directory, so they tell the two apart.
"""

import contextlib
import math
import os
import time
from pathlib import Path

from swimpool.store.files import Files, RunDirectoryError

GONE_AFTER_S = 2.0  # a troubled file system may deny a file for a moment


class RunGone(RunDirectoryError):
    """The run's directory was deleted, moved or replaced."""


class Identity:
    def __init__(self, run: str, credentials: str, secret: bytes, files: Files) -> None:
        self._run = run
        self._path = credentials
        self._secret = secret
        self._files = files
        self._device: int | None = None
        self._fate = ""

    def confirm(self) -> None:
        """Raises RunGone unless the run is still there. It waits for a mount that is away."""
        give_up_at = math.inf

        def examine() -> None:
            nonlocal give_up_at
            try:
                with open(self._path, "rb", buffering=0) as file:  # `stat` may answer from a cache
                    self._device = os.fstat(file.fileno()).st_dev
                    if file.read(len(self._secret)) != self._secret:
                        self._fate = "was deleted, and another run has begun there"
            except (FileNotFoundError, NotADirectoryError):
                now = time.monotonic()
                give_up_at = min(give_up_at, now + GONE_AFTER_S)  # counted from the first denial
                if now < give_up_at or self._is_listed() or not self._is_mounted():
                    raise
                self._fate = "was deleted or moved"

        if not self._fate:
            self._files.patiently("read", self._path, examine)
        if self._fate:
            raise RunGone(
                f"the run in {self._run} {self._fate}, so work on it ends here. To end a run's "
                "elements, use `swimpool stop` before you delete it."
            )

    def _is_listed(self) -> bool:
        """A host may go on denying a file from its cache, and yet list it."""
        folder, name = os.path.split(self._path)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return name in os.listdir(folder)
        return False

    def _is_mounted(self) -> bool:
        """Whether what is left of the path is on the file system that held the run."""
        for folder in Path(os.path.realpath(self._path)).parents:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return self._device in (None, folder.stat().st_dev)
        return False
