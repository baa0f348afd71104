"""Starts a worker process. This imports little, so that the first can load beside its peer."""

import fcntl
import os

from swimpool import process
from swimpool.frames import socket_pair
from swimpool.p2p.wire import Member
from swimpool.peer.families import MARK_VARIABLE
from swimpool.worker import protocol as wire

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def worker_environment(number: int, threads: int) -> dict[str, str]:
    limits = dict.fromkeys(THREAD_VARIABLES, str(threads))
    return {**os.environ, **limits, MARK_VARIABLE: f"{os.getpid()}.{number}"}


class WorkerProcess:
    """In a shared run its prints come out of `printed`, and otherwise go where the script's do."""

    def __init__(self, peer: Member, environment: dict[str, str], *, shared: bool) -> None:
        self.mark = environment[MARK_VARIABLE]
        self.socket, theirs = socket_pair()
        nudged, self.nudge = os.pipe()
        os.set_blocking(self.nudge, False)
        self.notes = _scratch_file()
        os.ftruncate(self.notes, wire.CELLS_BYTES)
        self.cells = wire.shared_cells(self.notes)
        given = {wire.SOCKET_FD: theirs.detach(), wire.NUDGE_FD: nudged}
        given[wire.NOTES_FD] = os.dup(self.notes)
        self.printed = -1
        if shared:
            self.printed, given[1] = os.pipe()
            os.set_blocking(self.printed, False)
            given[2] = os.dup(given[1])
        command = process.python_command(
            "swimpool.worker.main", "shared" if shared else "private", f"a worker of peer {peer}"
        )
        self.pid = _spawn(command, environment, given)


def _scratch_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("swimpool")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _spawn(command: list[str], environment: dict[str, str], given: dict[int, int]) -> int:
    """Starts a process that has each of `given`'s values under its key, and closes them here."""
    # Out of the way first, so that placing one cannot overwrite another.
    moved = {at: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(given) + 1) for at, fd in given.items()}
    try:
        return os.posix_spawn(
            command[0],
            command,
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, at) for at, fd in moved.items()],
            setsigmask=process.HELD_SIGNALS,
        )
    finally:
        for fd in (*given.values(), *moved.values()):
            os.close(fd)
