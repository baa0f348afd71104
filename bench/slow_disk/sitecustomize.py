"""On the PYTHONPATH, this slows every fsync, and logs each operation on the run directory."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

FSYNC_S = float(os.environ["BENCH_FSYNC_S"])
RUN = os.environ["SWIMPOOL_RUN"]
LOG = os.open(os.environ["BENCH_DISK_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
AUDITED = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rmdir", "os.remove", "os.rename"}
AUDITED |= {"os.link", "os.chmod", "os.utime"}


def log(operation: str, path: object) -> None:
    if isinstance(path, str | os.PathLike) and os.fspath(path).startswith(RUN):
        line = f"{os.getpgrp()} {time.time()} {operation} {os.fspath(path).removeprefix(RUN)}\n"
        os.write(LOG, line.encode())


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in AUDITED:
        log(event, arguments[0])


def logged(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(path: object, *arguments: Any, **options: Any) -> Any:
        log("stat", path)
        return function(path, *arguments, **options)

    return call


def slow_fsync(fd: int, fsync: Callable[[int], None] = os.fsync) -> None:
    log("fsync", os.readlink(f"/proc/self/fd/{fd}"))
    time.sleep(FSYNC_S)
    fsync(fd)


sys.addaudithook(audit)
os.fsync, os.stat, os.lstat = slow_fsync, logged(os.stat), logged(os.lstat)  # type: ignore[assignment]
