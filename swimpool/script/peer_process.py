"""Starts a script's peer process. This imports little, so that both can load side by side."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable

from swimpool import process
from swimpool.ipc.frames import socket_pair


class PeerProcess:
    def __init__(self, sock: socket.socket, pid: int, wait: Callable[[], int]) -> None:
        self.socket = sock
        self.pid = pid
        self.wait = wait  # for its exit status
        self.disown: Callable[[], None] = lambda: None  # in a forked child, whose child it is not

    @classmethod
    def start(
        cls, extra_fds: tuple[int, ...] = (), *, shared: bool = False, apart: bool = False
    ) -> "PeerProcess":
        """A peer that is `apart` gets none of the signals that are sent to our process group."""
        ours, theirs = socket_pair()
        fds = (theirs.fileno(), *extra_fds)
        arguments = ("shared" if shared else "private", *map(str, fds))
        try:
            with theirs, process.signals_held():
                command = process.python_command("swimpool.peer.main", *arguments)
                child = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=fds, start_new_session=apart
                )
        except BaseException:
            ours.close()
            raise
        peer = cls(ours, child.pid, child.wait)
        peer.disown = lambda: setattr(child, "returncode", 0)
        return peer

    @classmethod
    def inherited(cls, fd: int, pid: int) -> "PeerProcess":
        """The one that this process started before it replaced its program."""
        return cls(
            socket.socket(fileno=fd), pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        )

    def abandon(self) -> None:
        """Ends a peer that was never told what to do."""
        self.socket.close()
        os.kill(self.pid, signal.SIGKILL)
        self.wait()
