"""Frames on the socket pairs between script, peer and worker."""

import functools
import socket
from collections import deque
from collections.abc import Iterable

from swimpool.p2p.transport.frames import CHUNK_BYTES, Inbox, Outbox
from swimpool.p2p.wire import MAX_FRAME_BYTES

SOCKET_BUFFER_BYTES = 4 << 20


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
    return pair


@functools.cache
def _expect_large_frames() -> None:
    """They cost several times less if their memory need not be faulted in anew.

    Once it has freed a block of up to 32 MiB, glibc keeps twice that much at hand. So this needs no
    `mallopt`, which in the script or a worker would override the user's own settings.
    """
    bytes(31 << 20)  # never touched, so it takes no memory


def send_frames(sock: socket.socket, frames: Iterable[list[bytes]]) -> None:
    outbox = Outbox()
    for pieces in frames:
        outbox.put(*pieces)
    if outbox.size_bytes > CHUNK_BYTES:
        _expect_large_frames()
    while outbox.size_bytes:
        sock.sendall(outbox.take())


class FrameReader:
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._scratch = memoryview(bytearray(CHUNK_BYTES))
        self._inbox = Inbox()
        self.frames: deque[bytes] = deque()

    def receive(self) -> bool:
        """Reads once, and adds what is complete to `frames`. False means the end of the stream."""
        try:
            count = self._sock.recv_into(self._scratch)
        except ConnectionError:
            return False
        if count == CHUNK_BYTES:
            _expect_large_frames()
        self._inbox.feed(self._scratch[:count])
        while (frame := self._inbox.take(MAX_FRAME_BYTES)) is not None:
            self.frames.append(frame)
        return count > 0

    def next(self) -> bytes | None:
        """Blocks for a frame."""
        while not self.frames:
            if not self.receive():
                return None
        return self.frames.popleft()
