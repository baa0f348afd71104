"""Starts a peer process and, in a private run, its first worker before anything heavy loads."""

import contextlib
import gc
import os
import socket
import sys

from swimpool import process
from swimpool.p2p.wire import PEER_ID_BYTES, Member
from swimpool.peer.spawning import WorkerProcess, worker_environment


def main() -> None:
    """The arguments are the kind of run, the script's socket and, if it is copied, its stdout."""
    fds = [int(argument) for argument in sys.argv[2:]]
    for fd in fds:
        os.set_inheritable(fd, False)
    process.adopt_orphans()
    me, first_worker = Member(os.urandom(PEER_ID_BYTES), socket.gethostname(), "", (), 0), None
    if sys.argv[1] == "private":
        with contextlib.suppress(OSError):  # it is tried again, and then reported
            first_worker = WorkerProcess(me, worker_environment(1, threads=1), shared=False)
    gc.disable()  # until the imports are done
    from swimpool.peer.setup import serve

    serve(me, socket.socket(fileno=fds[0]), fds[-1], first_worker)
