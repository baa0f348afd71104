"""The peer's end of a socket pair. Sending never blocks."""

import contextlib
import socket
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import trio

from swimpool.ipc.frames import SOCKET_BUFFER_BYTES, MessageReader, put_message
from swimpool.ipc.packing import Message
from swimpool.p2p.transport.frames import Outbox

OnMessages: TypeAlias = Callable[[deque[Message]], None]  # it must empty what it is given


class Link:
    """Whoever queues more than the other end has asked for must mind `backlog_bytes`."""

    def __init__(self, sock: socket.socket, reader: MessageReader | None = None) -> None:
        sock.setblocking(False)
        self._sock = sock
        self._reader = reader or MessageReader(sock)
        self._outbox = Outbox()
        self._chunk = memoryview(b"")  # what the socket would not take
        self._blocked = trio.lowlevel.ParkingLot()
        self.on_drained: Callable[[], None] = lambda: None  # after the socket had been full
        self.reads = 0

    @property
    def backlog_bytes(self) -> int:
        return self._outbox.size_bytes

    def queue(self, message: Message) -> None:
        put_message(self._outbox, message)

    def push(self) -> None:
        """Sends what is queued, as far as the socket takes it. `serve` sends the rest."""
        if self._outbox.size_bytes and not self._chunk:
            self._write()

    async def serve(self, on_messages: OnMessages) -> None:
        """Returns when the other end has closed."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_writing)
            while self._receive(on_messages):
                await trio.lowlevel.wait_readable(self._sock)
            nursery.cancel_scope.cancel()

    def leftovers(self) -> deque[Message]:
        """What a process that has died had sent."""
        try:
            while self._reader.receive():
                pass
        except BlockingIOError:
            pass
        return self._reader.messages

    async def flush(self) -> None:
        self.push()
        while self._chunk:
            await trio.sleep(0.002)

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._sock.close()

    def _receive(self, on_messages: OnMessages) -> bool:
        """Handles what has come. Returns whether more may."""
        try:
            is_open = self._reader.receive()  # only once, or results would come faster than they go
            self.reads += 1
        except BlockingIOError:
            is_open = True
        if self._reader.messages:
            on_messages(self._reader.messages)
        return is_open

    def _write(self) -> None:
        try:
            while self._chunk or self._outbox.size_bytes:
                self._chunk = self._chunk or self._outbox.take(SOCKET_BUFFER_BYTES)
                self._chunk = self._chunk[self._sock.send(self._chunk) :]
        except BlockingIOError:
            self._blocked.unpark()
        except OSError:  # the other end is gone, which the reading side will find
            self._outbox.clear()
            self._chunk = memoryview(b"")

    async def _keep_writing(self) -> None:
        while True:
            if self._chunk:
                await trio.lowlevel.wait_writable(self._sock)
                self._write()
            else:
                self.on_drained()
                if not self._chunk:
                    await self._blocked.park()
