"""Ends a process with all that it has started."""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARK_VARIABLE = "_SWIMPOOL_WORKER"  # shows whose an orphan was, once the peer has adopted it
MAX_SWEEPS = 20  # a process may fork between being listed and being killed


def kill_descendants() -> None:
    """Those of this process."""
    _sweep(lambda child: True)


def kill_marked(mark: str) -> None:
    """Kills this process's children that bear the mark, and their descendants."""
    _sweep(lambda child: child.environ().get(MARK_VARIABLE) == mark)


def kill_family(pid: int) -> None:
    """A descendant may have cleared its environment, so go by parentage while that lasts."""
    _sweep(lambda child: child.pid == pid)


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
