"""Connections that others opened, from `accept` until they have proved who they are."""

import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass

import trio

from swimpool.p2p.transport.channel import Channel
from swimpool.p2p.transport.hello import Greeter, read_hello, read_introduction
from swimpool.p2p.transport.limits import Limits, cancel_after
from swimpool.p2p.wire import Malformed, Member

CROWDED_PAUSE_S = 0.02

# How OpenSSL says that one side did not take the other's certificate.
_CERTIFICATE_REASONS = ("CERTIFICATE", "UNKNOWN_CA", "DECRYPT_ERROR")


@dataclass(eq=False)
class Acceptor:
    """Gives each authenticated channel to `adopt`, with its peer and its source address.

    `complain` takes a topic and a line for the log.
    """

    _greeter: Greeter
    _limits: Limits
    _adopt: Callable[[Member, Channel, str], None]
    _complain: Callable[[str, str], None]

    def __post_init__(self) -> None:
        self._pending: dict[Channel, trio.CancelScope] = {}

    async def serve(self, listener: socket.socket) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(listener)
                await self._make_room()
                try:
                    sock, source = listener.accept()
                except (BlockingIOError, ConnectionError):
                    continue
                except OSError as error:
                    self._complain("accept", f"cannot accept connections for now: {error}")
                    await trio.sleep(CROWDED_PAUSE_S)
                    continue
                channel = Channel(sock, self._greeter.server_context)
                scope = self._pending[channel] = trio.CancelScope()
                nursery.start_soon(self._admit, channel, source[0], scope)

    async def _make_room(self) -> None:
        """Wait until another handshake fits. Only a stalled handshake is dropped to make room."""
        while len(self._pending) >= self._limits.handshakes:
            slowest = min(self._pending, key=lambda channel: channel.stalled_since)
            if trio.current_time() - slowest.stalled_since >= self._limits.stall_s:
                self._pending.pop(slowest).cancel()
            else:
                await trio.sleep(CROWDED_PAUSE_S)

    async def _admit(self, channel: Channel, source: str, scope: trio.CancelScope) -> None:
        peer = None
        try:
            with scope:
                async with trio.open_nursery() as timer:
                    timer.start_soon(cancel_after, self._limits.handshake_s, scope)
                    peer = await self._greet(channel, source)
                    if peer:
                        self._adopt(peer, channel, source)
                    scope.cancel()
        finally:
            self._pending.pop(channel, None)
            if not peer:
                channel.close()

    async def _greet(self, channel: Channel, source: str) -> Member | None:
        try:
            await channel.secure(self._greeter.turns)
            channel.outbox.put(self._greeter.hello())
            await channel.drain()
            hello = await read_hello(channel)
            if mismatch := self._greeter.mismatch(hello):
                self._complain("version", f"refused a peer at {source}: {mismatch}")
                return None
            introduction = read_introduction(hello)
        except ssl.SSLError as error:
            if any(reason in str(error) for reason in _CERTIFICATE_REASONS):
                self._complain(
                    "credentials",
                    f"refused a connection from {source}, which has other credentials: "
                    "it belongs to another run, or SWIMPOOL_SECRET differs",
                )
            return None
        except (OSError, Malformed):
            return None
        return introduction.member if introduction.meant == self._greeter.me.id else None
