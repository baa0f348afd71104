"""The names that `pool.output` takes, and its files that the script leaves open."""

import contextlib
import gc
import io
import os
from pathlib import Path, PurePath
from typing import IO, Any

from swimpool import notices
from swimpool.store.directory import RESERVED_NAMES
from swimpool.store.files import FULL

_BUFFERED = (io.BufferedWriter, io.BufferedRandom)


def check_output_name(name: PurePath) -> None:
    """The same names are refused everywhere, so that a laptop's trial finds the mistake."""
    if name.is_absolute() or not name.parts or ".." in name.parts:
        raise ValueError(f"an output is named by a path within the run, not by {str(name)!r}")
    if name.parts[0] in RESERVED_NAMES:
        raise ValueError(f"a run directory has its own {name.parts[0]!r}; choose another name")


def private_output(name: PurePath) -> Path:
    """Without a shared run, an output is written where it is to stay."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def flush_open_files(folder: str) -> None:
    """Flushes the outputs that are still open, before they are published. May raise OSError."""
    if not (names := _open_for_writing(folder)):
        return
    unsure = set(names)
    for file in [each for each in gc.get_objects() if type(each) in (io.TextIOWrapper, *_BUFFERED)]:
        with contextlib.suppress(AttributeError, ValueError):  # it is closed, or has no file
            if (fd := file.fileno()) in names:
                _flush(file, names[fd])
                if type(file.buffer) in _BUFFERED:  # plain text is whole now
                    unsure.discard(fd)
    if unsure:
        others = f" and {len(unsure) - 1:,} more" * (len(unsure) > 1)
        notices.warn(
            f"the script ended with {names[min(unsure)]}{others} still open. A format such as gzip "
            "or HDF5 is complete only once it is closed, so check the output, and close it in "
            "the script."
        )


def _open_for_writing(folder: str) -> dict[int, str]:
    """This process's descriptors of files below `folder`, and their names there."""
    if not os.path.isdir(folder):
        return {}
    import psutil

    top = os.path.join(os.path.realpath(folder), "")
    return {
        file.fd: file.path.removeprefix(top)
        for file in psutil.Process().open_files()
        if file.path.startswith(top) and getattr(file, "mode", "") != "r"  # only Linux tells
    }


def _flush(file: IO[Any], name: str) -> None:
    try:
        file.flush()
    except OSError as error:
        # Waiting would not help: a text file has dropped what it could not write.
        advice = "Free some space and start" if error.errno in FULL else "Start"
        raise OSError(
            f"cannot write the rest of the output {name}: {error.strerror}. {advice} the script "
            "again."
        ) from None
