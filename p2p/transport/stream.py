"""One authenticated stream, from the hellos until it breaks or both sides agree to close it.

To close, each side sends two empty frames. The first says "I send no more", and the second, "I
have read all of yours". After the second, a new stream cannot overtake this one.
"""

import time
from typing import Protocol

import trio

from swimpool.p2p.transport.channel import Channel
from swimpool.p2p.wire import MAX_FRAME_BYTES, Malformed, Member


class Owner(Protocol):
    def on_frame(self, stream: "Stream", payload: bytes) -> None:
        """May raise `Malformed`, which breaks the stream."""

    def on_output(self, stream: "Stream") -> None:
        """The stream wants its `write` called soon."""

    def on_quiet(self) -> None:
        """Every frame that has arrived is handled: the time to write the replies."""

    def on_closing(self, stream: "Stream") -> None: ...

    def on_end(self, stream: "Stream", fault: str) -> None:
        """`fault` is empty if nothing was lost."""


class Stream:
    def __init__(self, peer: Member, channel: Channel, owner: Owner, *, outbound: bool) -> None:
        self.peer = peer
        self.channel = channel
        self.outbound = outbound
        self.closing = False
        self.used_at = time.monotonic()
        self._owner = owner
        self._farewells_heard = 0
        self._ended = False
        self._backlog = trio.Event()
        self._scope = trio.CancelScope()

    async def run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write_backlogs)
                    await self._read()
        finally:
            self.channel.close()

    def write(self) -> None:
        """Write what the kernel takes now, and leave the rest to the background."""
        self.used_at = time.monotonic()
        if self._ended or self._backlog.is_set():
            return
        if not self.channel.write():
            self._backlog.set()
        elif self._farewells_heard >= 2:
            self.end("")

    def retire(self) -> None:
        """Begin to close, after what is already in the outbox."""
        if not self.closing:
            self.closing = True
            self.channel.outbox.put(b"")
            self._owner.on_closing(self)
            self._owner.on_output(self)

    def end(self, fault: str) -> None:
        if not self._ended:
            self._ended = True
            self._scope.cancel()
            self._owner.on_end(self, fault)

    async def _write_backlogs(self) -> None:
        while True:
            await self._backlog.wait()
            await self.channel.drain()
            self._backlog = trio.Event()
            self.write()

    async def _read(self) -> None:
        while not self._ended:
            try:
                self._handle_frames()
            except Malformed as error:
                self.end(f"it sent a malformed message ({error})")
            self._owner.on_quiet()
            try:
                await self.channel.read()
            except OSError as error:
                self.end("" if self._farewells_heard >= 2 else error.strerror or str(error))

    def _handle_frames(self) -> None:
        self.used_at = time.monotonic()
        inbox = self.channel.inbox
        while not self._ended and (payload := inbox.take(MAX_FRAME_BYTES)) is not None:
            if payload:
                self._owner.on_frame(self, payload)
                continue
            self._farewells_heard += 1
            if self._farewells_heard == 1:
                self.retire()
                self.channel.outbox.put(b"")
            self._owner.on_output(self)
