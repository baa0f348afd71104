"""The stderr of an element on this machine, until it reaches `Pool()`.

It goes to the launcher's stderr, and to the element's log as well, where `status` finds an error.
From `Pool()` on, the element writes to the launcher's stderr itself, and so can draw a bar there.
"""

import contextlib
import os
import stat
import threading
from collections.abc import Iterator
from typing import Any

from swimpool.process import write_all

STDERR_VARIABLE = "_SWIMPOOL_STDERR"  # a descriptor, and the device and inode that it must have
READ_BYTES = 64 << 10
DRAIN_S = 1.0  # a program that an element has left running may hold its pipe open

_copiers: list[threading.Thread] = []


@contextlib.contextmanager
def copied_to(log: str, environment: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Gives the arguments `stderr`, `pass_fds` and `env` for one `Popen` within."""
    source, sink = os.pipe()
    real = os.dup(2)
    copier = threading.Thread(target=_copy, args=(source, log), daemon=True)
    _copiers[:] = [*(each for each in _copiers if each.is_alive()), copier]
    copier.start()
    try:
        variables = {**environment, STDERR_VARIABLE: _describe(real)}
        yield {"stderr": sink, "pass_fds": (real,), "env": variables}
    finally:
        os.close(sink)
        os.close(real)


def drain() -> None:
    """Waits until the stderr of elements that have exited is copied."""
    for copier in _copiers:
        copier.join(DRAIN_S / len(_copiers))


def end_copying() -> None:
    """Gives the element the launcher's stderr, unless a wrapper has closed that descriptor."""
    given = os.environ.pop(STDERR_VARIABLE, "")
    with contextlib.suppress(OSError, ValueError):
        real = int(given.partition(":")[0])
        if _describe(real) == given:
            if stat.S_ISFIFO(os.fstat(2).st_mode):  # or the script has redirected it
                os.dup2(real, 2)
            os.close(real)


def _describe(fd: int) -> str:
    status = os.fstat(fd)
    return f"{fd}:{status.st_dev}:{status.st_ino}"


def _copy(source: int, log: str) -> None:
    while data := os.read(source, READ_BYTES):
        with contextlib.suppress(OSError), open(log, "ab") as file:
            file.write(data)
        write_all(2, data)
    os.close(source)
