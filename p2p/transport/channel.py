"""Frames over TLS over one non-blocking socket.

Reading and writing are synchronous, and waiting is separate. A reply therefore leaves in the same
turn of the event loop in which its request came, which `trio.SSLStream` cannot do.
"""

import contextlib
import math
import socket
import ssl

import trio

from swimpool.p2p.transport.frames import CHUNK_BYTES, Inbox, Outbox
from swimpool.p2p.transport.sockets import tune, unacknowledged_bytes

RECORD_BYTES = 16 << 10  # the most that TLS puts in one
# A MemoryBIO never shrinks, and a seed has thousands, so they get only this much at a time.
STEP_BYTES = 64 << 10


class Channel:
    """Every failure is an `OSError`, of which `ssl.SSLError` is a kind."""

    def __init__(self, sock: socket.socket, context: ssl.SSLContext) -> None:
        tune(sock)
        self.socket = sock
        self.inbox = Inbox()
        self.outbox = Outbox()
        self.stalled_since = trio.current_time()  # when the handshake began to wait for the other
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, self._server_side)
        self._unsent = memoryview(b"")

    async def secure(self, turns: trio.Lock) -> None:
        """Do the TLS handshake.

        Handshakes share `turns`, so that a thousand at once do not hold up the event loop.
        """
        if self._server_side:
            await self._await_handshake_bytes()
        while True:
            stalled_since, self.stalled_since = self.stalled_since, math.inf
            async with turns:
                done = self._advance_handshake()
            if not done:
                self.stalled_since = trio.current_time() if self._unsent else stalled_since
            await self.drain()
            if done:
                self._decrypt()
                return
            await self._await_handshake_bytes()

    def _advance_handshake(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError:
            with contextlib.suppress(OSError):
                self.socket.send(self._outgoing.read())  # the alert that tells the other side why
            raise
        finally:
            self._unsent = memoryview(self._outgoing.read())
        return True

    async def _await_handshake_bytes(self) -> None:
        await trio.lowlevel.wait_readable(self.socket)
        self._incoming.write(self._receive(RECORD_BYTES))

    async def next_frame(self, limit_bytes: int) -> bytes:
        while (frame := self.inbox.take(limit_bytes)) is None:
            await self.read()
        return frame

    async def read(self) -> None:
        """Wait for bytes, and add them to the inbox."""
        await trio.lowlevel.wait_readable(self.socket)
        data = self._receive(STEP_BYTES)
        self._absorb(data)
        for _ in range(CHUNK_BYTES // STEP_BYTES - 1):
            if len(data) < STEP_BYTES:
                break
            try:
                data = self._receive(STEP_BYTES)
            except OSError:
                break  # the next read fails too, once these bytes have been handled
            self._absorb(data)

    def _absorb(self, data: bytes) -> None:
        self._incoming.write(data)
        self._decrypt()

    def _receive(self, limit_bytes: int) -> bytes:
        try:
            data = self.socket.recv(limit_bytes)
        except BlockingIOError:
            return b""
        if not data:
            raise ConnectionResetError("closed by the other side")
        return data

    def _decrypt(self) -> None:
        inbox, read = self.inbox, self._tls.read
        try:
            while self._incoming.pending:
                if inbox.missing_bytes >= RECORD_BYTES:
                    inbox.filled(count := read(RECORD_BYTES, inbox.space()))  # type: ignore[arg-type]
                else:
                    inbox.feed(data := read(RECORD_BYTES))
                    count = len(data)  # type: ignore[assignment]
                if not count:
                    raise ConnectionResetError("closed by the other side")
        except ssl.SSLWantReadError:
            pass

    def write(self) -> bool:
        """Hand one chunk to the kernel, and say whether that was all.

        A failure shows when reading, after whatever the other side sent before it went.
        """
        try:
            if not self._unsent and self.outbox.size_bytes:
                self._unsent = self._encrypt(self.outbox.take())
            if self._unsent:
                self._unsent = self._unsent[self.socket.send(self._unsent) :] or memoryview(b"")
        except BlockingIOError:
            pass
        except OSError:
            self.outbox.clear()
            self._unsent = memoryview(b"")
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
        return self.written

    def _encrypt(self, chunk: memoryview) -> memoryview:
        records = []
        for start in range(0, len(chunk), STEP_BYTES):
            self._tls.write(chunk[start : start + STEP_BYTES])
            records.append(self._outgoing.read())
        return memoryview(b"".join(records))

    async def drain(self) -> None:
        while not self.write():
            await trio.lowlevel.wait_writable(self.socket)

    @property
    def written(self) -> bool:
        return not self._unsent and not self.outbox.size_bytes

    @property
    def acknowledged(self) -> bool:
        """Whether the other host has everything, so that this process's exit cannot lose it."""
        return self.written and not unacknowledged_bytes(self.socket)

    def close(self) -> None:
        self.outbox.clear()
        self.socket.close()
