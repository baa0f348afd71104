"""Starts a worker process. This imports little, so that the first can load beside its peer."""

import errno
import fcntl
import os
import resource
from contextlib import ExitStack

from swimpool import process
from swimpool.ipc import worker_messages as wire
from swimpool.ipc.frames import socket_pair
from swimpool.p2p.wire import Member
from swimpool.process_tree import MARK_VARIABLE

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
FILES_PER_WORKER = 5  # that its peer keeps open: a socket, two pipes, and the notes twice
SPARE_FILES = 32  # for the peer's own use, and for starting a worker


def make_room(workers: int) -> None:
    """Raises the limit on open files as far as so many workers need, or else raises OSError."""
    needed = SPARE_FILES + FILES_PER_WORKER * workers
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise OSError(
            errno.EMFILE,
            f"the limit of {hard:,} open files is too low. Raise `ulimit -Hn`, or set "
            f"SWIMPOOL_MAX_WORKERS to {max(1, (hard - SPARE_FILES) // FILES_PER_WORKER)}",
        )
    if soft != resource.RLIM_INFINITY and needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def worker_environment(number: int, threads: int) -> dict[str, str]:
    limits = dict.fromkeys(THREAD_VARIABLES, str(threads))
    return {**os.environ, **limits, MARK_VARIABLE: f"{os.getpid()}.{number}"}


class WorkerProcess:
    """In a shared run its prints come out of `printed`, and otherwise go where the script's do."""

    def __init__(self, peer: Member, environment: dict[str, str], *, shared: bool) -> None:
        self.mark = environment[MARK_VARIABLE]
        command = process.python_command(
            "swimpool.worker.main", "shared" if shared else "private", f"a worker of peer {peer}"
        )
        # The worker's ends are closed here in any case, and ours if it cannot be started.
        with ExitStack() as ours, ExitStack() as theirs:
            self.socket, their_socket = socket_pair()
            ours.enter_context(self.socket)
            theirs.enter_context(their_socket)
            nudged, self.nudge = _pipe(theirs, ours)
            os.set_blocking(self.nudge, False)
            self.notes = _scratch_file()
            ours.callback(os.close, self.notes)
            os.ftruncate(self.notes, wire.CELLS_BYTES)
            self.cells = wire.shared_cells(self.notes)
            given = {wire.SOCKET_FD: their_socket.fileno(), wire.NUDGE_FD: nudged}
            given[wire.NOTES_FD] = self.notes
            self.printed = -1
            if shared:
                self.printed, given[1] = _pipe(ours, theirs)
                given[2] = given[1]
                os.set_blocking(self.printed, False)
            self.pid = _spawn(command, environment, given)
            ours.pop_all()


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Each end is closed by its stack."""
    reading, writing = os.pipe()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing


def _scratch_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("swimpool")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _spawn(command: list[str], environment: dict[str, str], given: dict[int, int]) -> int:
    """Starts a process that has each of `given`'s values under its key."""
    with ExitStack() as copies:
        actions = []
        for at, fd in given.items():
            # Out of the way first, so that placing one cannot overwrite another.
            moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(given) + 1)
            copies.callback(os.close, moved)
            actions.append((os.POSIX_SPAWN_DUP2, moved, at))
        return os.posix_spawn(
            command[0], command, environment, file_actions=actions, setsigmask=process.HELD_SIGNALS
        )
