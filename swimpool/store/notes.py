"""Small files in a run directory on which no result depends, such as how a launch was started."""

import contextlib
import os
from functools import partial
from pathlib import Path

from swimpool.store.directory import RunDirectory


def write(directory: RunDirectory, path: str, data: bytes, *, replace: bool = True) -> None:
    """Never raises or waits for free space, and never writes into a run that is gone."""
    with contextlib.suppress(OSError):
        directory.files.confirm()
        folder = Path(directory.inner())
        for name in Path(path).parent.relative_to(folder).parts:
            (folder := folder / name).mkdir(0o700, exist_ok=True)
        with open(path, "wb" if replace else "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
