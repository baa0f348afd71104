"""Messages on the socket pairs between script, peer and worker.

A message is one frame. Its large fields go ahead of it, each as an empty frame and a frame of its
own, so that they are read straight into the bytes that they will be.
"""

import functools
import socket
from collections import deque

from swimpool.ipc.packing import Message, pieces_of
from swimpool.p2p.transport.frames import CHUNK_BYTES, LENGTH_BYTES, Inbox, Outbox
from swimpool.p2p.wire import MAX_FRAME_BYTES

SOCKET_BUFFER_BYTES = 4 << 20
READ_BYTES = 1 << 20  # at a time; with more, a peer's own worker would crowd out the network


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
    return pair


@functools.cache
def _expect_large_frames() -> None:
    """Large frames come faster if their memory need not be faulted in anew for each.

    Once it has freed a block of up to 32 MiB, glibc keeps twice that much at hand. So this needs no
    `mallopt`, which in the script or a worker would override the user's own settings.
    """
    bytes(31 << 20)  # never touched, so it takes no memory


def put_message(outbox: Outbox, message: Message) -> None:
    for field in message[1:]:
        outbox.put(b"")
        outbox.put(*pieces_of(field))
    outbox.put(message[0])


def send_messages(sock: socket.socket, messages: list[Message]) -> None:
    if all(len(message) == 1 for message in messages):
        sock.sendall(b"".join([len(only).to_bytes(LENGTH_BYTES) + only for (only,) in messages]))
        return
    outbox = Outbox()
    for message in messages:
        put_message(outbox, message)
    if outbox.size_bytes > CHUNK_BYTES:
        _expect_large_frames()
    while outbox.size_bytes:
        sock.sendall(outbox.take(MAX_FRAME_BYTES))


class MessageReader:
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._scratch = memoryview(bytearray(CHUNK_BYTES))
        self._inbox = Inbox()
        self._fields: list[bytes] = []
        self._field_follows = False
        self.messages: deque[Message] = deque()

    def receive(self) -> bool:
        """Reads once, and adds what is complete to `messages`. False means the end."""
        inbox = self._inbox
        try:
            count = self._sock.recv_into(
                inbox.space()[:READ_BYTES] if inbox.missing_bytes else self._scratch
            )
        except ConnectionError:
            return False
        if count >= CHUNK_BYTES // 2:
            _expect_large_frames()
        if inbox.missing_bytes:
            inbox.filled(count)
        else:
            inbox.feed(self._scratch[:count])
        while (frame := inbox.take(MAX_FRAME_BYTES)) is not None:
            if self._field_follows:
                self._fields.append(frame)
            elif frame:
                self.messages.append([frame, *self._fields])
                self._fields.clear()
            self._field_follows = not frame
        return count > 0

    def next(self) -> Message | None:
        """Blocks for a message."""
        while not self.messages:
            if not self.receive():
                return None
        return self.messages.popleft()
