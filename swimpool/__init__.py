"""A task farm for job arrays, with no head process to lose."""

from typing import TYPE_CHECKING

from swimpool import process as _process  # noqa: F401 (it notes which process imported it)
from swimpool.capture import watching as _watching
from swimpool.script import preamble as _preamble

if TYPE_CHECKING:
    from swimpool.errors import WorkerLost
    from swimpool.launchers.protocol import Launcher
    from swimpool.long_calls import checkpoint, restore, workdir
    from swimpool.script.hdfs import hdfs_hosts
    from swimpool.script.pool import Pool
    from swimpool.script.rehearsal import check_resume
    from swimpool.store.submissions import JobArray
    from swimpool.views.calls import results

__all__ = [
    "JobArray",
    "Launcher",
    "Pool",
    "WorkerLost",
    "check_resume",
    "checkpoint",
    "hdfs_hosts",
    "restore",
    "results",
    "workdir",
]

# Peers and workers import this package too, and must not pay for the script's side.
_HOMES = {
    "JobArray": "swimpool.store.submissions",
    "Launcher": "swimpool.launchers.protocol",
    "Pool": "swimpool.script.pool",
    "WorkerLost": "swimpool.errors",
    "check_resume": "swimpool.script.rehearsal",
    "checkpoint": "swimpool.long_calls",
    "hdfs_hosts": "swimpool.script.hdfs",
    "restore": "swimpool.long_calls",
    "results": "swimpool.views.calls",
    "workdir": "swimpool.long_calls",
}

_watching.watch()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'swimpool' has no attribute {name!r}")
    import importlib

    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)


_preamble.leave_if_late()
