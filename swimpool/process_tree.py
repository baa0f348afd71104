"""Signals or ends a process with all that it has started."""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARK_VARIABLE = "_SWIMPOOL_WORKER"  # shows whose an orphan was, once the peer has adopted it
MAX_SWEEPS = 20  # a process may fork between being listed and being killed
START_TIME_ERROR_S = 2.0  # it counts from the boot, whose time is known only to a second

_own_mark = os.environ.get(MARK_VARIABLE, "")


def kill_descendants() -> None:
    """Kills all descendants of this process."""
    _sweep(lambda child: True)


def kill_marked(mark: str) -> None:
    """Kills this process's children that bear the mark, and their descendants."""
    _sweep(lambda child: child.environ().get(MARK_VARIABLE) == mark)


def kill_family(pid: int) -> None:
    """Kills a child of this process and its descendants, even those that have no mark."""
    _sweep(lambda child: child.pid == pid)


def signal_family(pid: int, mark: str, number: int) -> None:
    """Signals a child of this process, the orphans that bear its mark, and their descendants."""
    import psutil

    family = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.pid == pid or child.environ().get(MARK_VARIABLE) == mark:
                family += [child, *child.children(recursive=True)]
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.send_signal(number)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def is_hit_by(number: int) -> bool:
    """Whether this process has a descendant, alive or not, that does not ignore the signal."""
    import psutil

    family = psutil.Process().children(recursive=True)
    return any(not _has_signal(member.pid, b"SigIgn:", number) for member in family)


def has_orphans(number: int, since_unix_s: float) -> bool:
    """In a worker: whether a program that it has started since then lives on under its peer.

    Those that ignore the signal do not count.
    """
    import psutil

    for other in psutil.Process(os.getppid()).children():
        with contextlib.suppress(psutil.Error):
            is_ours = other.pid != os.getpid() and other.environ().get(MARK_VARIABLE) == _own_mark
            is_new = other.create_time() > since_unix_s - START_TIME_ERROR_S
            if is_ours and is_new and not _has_signal(other.pid, b"SigIgn:", number):
                return True
    return False


def catches(pid: int, number: int) -> bool:
    """Whether the process has a handler for the signal."""
    return _has_signal(pid, b"SigCgt:", number)


def _has_signal(pid: int, field: bytes, number: int) -> bool:
    """Only Linux tells."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        masks = (int(line.split()[1], 16) for line in status if line.startswith(field))
        return bool(next(masks, 0) >> (number - 1) & 1)
    return False


def _sweep(is_root: "Callable[[psutil.Process], bool]") -> None:
    import psutil

    killed: set[psutil.Process] = set()
    for _ in range(MAX_SWEEPS):
        found = []
        for child in psutil.Process(os.getpid()).children():
            with contextlib.suppress(psutil.Error):
                if child not in killed and is_root(child):
                    child.suspend()
                    found += [child, *child.children(recursive=True)]
        if not found:
            return
        killed.update(found)
        for member in found:
            with contextlib.suppress(psutil.Error):
                member.kill()
