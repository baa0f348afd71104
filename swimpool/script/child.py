"""Starts a script's peer process. This imports little, so that both can load side by side."""

import subprocess

from swimpool import process
from swimpool.frames import socket_pair


class PeerProcess:
    def __init__(self, extra_fds: tuple[int, ...] = (), *, shared: bool = False) -> None:
        self.socket, theirs = socket_pair()
        fds = (theirs.fileno(), *extra_fds)
        arguments = ("shared" if shared else "private", *map(str, fds))
        try:
            with theirs, process.signals_held():
                command = process.python_command("swimpool.peer.main", *arguments)
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=fds)
        except BaseException:
            self.socket.close()
            raise

    def abandon(self) -> None:
        """Ends a peer that was never told what to do."""
        self.socket.close()
        self.process.kill()
        self.process.wait()
