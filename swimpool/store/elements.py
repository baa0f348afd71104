"""A note for each element that is not at work: it has yet to reach `Pool()`, or it has failed.

A launcher writes the note before the script starts, and `Pool()` removes it. So an element that
dies on the way leaves a note that points to its log, even if Python never ran. One that fails later
writes the cause itself.

A note is `_swimpool/elements/<launch>/<element>`, and holds the host, the name of the log, and the
cause, with a line break after each of the first two. Nothing here raises or waits for free space,
since nothing depends on a note.
"""

import contextlib
import os
import shlex
from typing import NamedTuple
from urllib.parse import quote, unquote

from swimpool.store import notes
from swimpool.store.directory import RunDirectory
from swimpool.store.files import names_in

MAX_NOTE_BYTES = 4096  # of a cause, and of the end of a log
BY_HAND = "by-hand"  # stands for the launch of elements that have none
WARNING = "warning: "  # begins the note of an element that did work, but in vain


class Note(NamedTuple):
    label: str
    host: str
    text: str  # the cause, or else the end of the log
    has_cause: bool
    unix_s: float  # when it was written, by the file system's clock


def start_in_shell(directory: RunDirectory, launch: str, label: str, log: str) -> str:
    """`note_start` as a line of a job script. `label` and `log` are words of the shell."""
    folder = shlex.quote(_folder(directory, launch))
    note = f"printf '%s\\n' \"$(uname -n)\" {log} >{folder}/{label}"
    return f"(umask 077 && mkdir -p {folder} && {note}) 2>/dev/null"


def note_start(directory: RunDirectory, launch: str, label: str, log: str) -> None:
    _write(directory, launch, label, log, "")


def note_failure(directory: RunDirectory, launch: str | None, label: str, cause: str) -> None:
    _write(directory, launch, label, "", cause)


def note_arrival(directory: RunDirectory, launch: str, label: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_path(directory, launch, label))


def forget_others(directory: RunDirectory, launch: str | None, before_s: float) -> None:
    """Drops what is older than a new launch. Elements that are started by hand count as others."""
    for other in set(launches(directory)) - {launch}:
        for label in labels(directory, other):
            with contextlib.suppress(OSError):
                if os.stat(path := _path(directory, other, label)).st_mtime < before_s:
                    os.unlink(path)
        with contextlib.suppress(OSError):
            os.rmdir(_folder(directory, other))


def launches(directory: RunDirectory) -> list[str]:
    return _names(directory.inner("elements"))


def labels(directory: RunDirectory, launch: str) -> list[str]:
    return _names(_folder(directory, launch))


def read(directory: RunDirectory, launch: str, label: str) -> Note | None:
    try:
        with open(_path(directory, launch, label), "rb") as file:
            host, log, cause = file.read(4 * MAX_NOTE_BYTES).split(b"\n", 2)
            unix_s = os.fstat(file.fileno()).st_mtime
    except (OSError, ValueError):
        return None
    text = cause or _end_of(os.path.join(directory.logs, os.path.basename(os.fsdecode(log))))
    return Note(label, _text(host), _text(text).strip("\n"), bool(cause), unix_s)


def _write(directory: RunDirectory, launch: str | None, label: str, log: str, cause: str) -> None:
    """Elements with no label share their host's note, so that a restart loop adds no files."""
    host = os.uname().nodename
    head = os.fsencode(f"{host}\n{os.path.basename(log)}\n")
    tail = cause.encode(errors="backslashreplace")[-MAX_NOTE_BYTES:]
    notes.write(directory, _path(directory, launch, label or host), head + tail)


def _end_of(log: str) -> bytes:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_NOTE_BYTES))
            return file.read(MAX_NOTE_BYTES)
    except (OSError, ValueError):
        return b""


def _folder(directory: RunDirectory, launch: str | None) -> str:
    return directory.inner("elements", quote(os.fsencode(launch or BY_HAND), safe=""))


def _path(directory: RunDirectory, launch: str | None, label: str) -> str:
    return os.path.join(_folder(directory, launch), quote(os.fsencode(label), safe=""))


def _names(folder: str) -> list[str]:
    return [unquote(name, errors="surrogateescape") for name in names_in(folder)]


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
