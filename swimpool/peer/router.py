"""Sends each message directly, or else through a tunnel.

Peers of one zone reach each other. Between zones, a message goes by way of the client, which is the
seed and has a tunnel to each peer behind one. If that way is closed, the message is lost with no
word to its sender. Only probes and steals take it, and those have timeouts.
"""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import trio

from swimpool.ipc.packing import Message
from swimpool.ipc.peer_messages import CODEC, Envelope
from swimpool.p2p.codec import Codec
from swimpool.p2p.transport.transport import Transport
from swimpool.p2p.wire import (
    MAX_FRAME_BYTES,
    Heard,
    Loss,
    Malformed,
    Member,
    PeerId,
    Received,
    ReceivedDatagram,
    StreamLost,
)
from swimpool.peer.link import Link
from swimpool.stealing.protocol.events import Contacts

BEAT_S = 0.25  # between signs of life, so that each probe meets several
SILENT_BEATS = 120  # until a tunnel counts as dropped
MAX_BACKLOG_BYTES = 2 * MAX_FRAME_BYTES
FLUSH_POLL_S = 0.005

Arrival: TypeAlias = Received | ReceivedDatagram | StreamLost | Heard | Contacts

_BEAT = b"."
_MEMBER: Codec[Member] = Codec(Member)
_ENVELOPE: Codec[Envelope] = Codec(Envelope)


class _Tunnel:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.far_end: Member | None = None  # its first frame says so
        self.scope = trio.CancelScope()

    def send(self, frame: bytes) -> None:
        self.link.queue([frame])
        self.link.push()
        if self.link.backlog_bytes > MAX_BACKLOG_BYTES:
            self.scope.cancel()


class Router:
    def __init__(
        self,
        me: Member,
        transport: Transport,
        seed: Callable[[], Member | None],
        deliver: Callable[[Arrival], None],
        on_batch: Callable[[], None],
    ) -> None:
        self._me = me
        self._transport = transport
        self._seed = seed
        self._deliver = deliver
        self._on_batch = on_batch
        self._tunnels: dict[PeerId, _Tunnel] = {}  # behind a tunnel, there is at most one

    def send(self, to: Member, message: object) -> None:
        if to.zone == self._me.zone:
            self._transport.send(to, message)
        else:
            self._dispatch(Envelope(self._me, to, False, CODEC.encode(message)))

    def send_datagram(self, to: Member, message: object) -> None:
        if to.zone == self._me.zone:
            self._transport.send_datagram(to, message)
        else:
            self._dispatch(Envelope(self._me, to, True, CODEC.encode(message)))

    def on_envelope(self, envelope: Envelope) -> None:
        sender, to = envelope.sender, envelope.to
        if to.id == self._me.id:
            message = CODEC.decode(envelope.body)
            is_datagram = envelope.is_datagram
            self._deliver(
                ReceivedDatagram(sender.id, message) if is_datagram else Received(sender, message)
            )
        elif to.zone == self._me.zone:
            self._transport.send(to, envelope)
        elif tunnel := self._tunnels.get(to.id):
            tunnel.send(_ENVELOPE.encode(envelope))

    async def serve(self, link: Link, on_open: Callable[[], None] = lambda: None) -> None:
        """Uses a tunnel until it is dropped."""
        tunnel = _Tunnel(link)

        def on_frames(frames: deque[Message]) -> None:
            try:
                while frames:
                    frame = frames.popleft()[0]
                    if tunnel.far_end is None:
                        self._open(tunnel, _MEMBER.decode(frame))
                        on_open()
                    elif frame != _BEAT:
                        self.on_envelope(_ENVELOPE.decode(frame))
            except Malformed:  # as when a wrapper prints
                frames.clear()
                tunnel.scope.cancel()
            self._on_batch()

        tunnel.send(_MEMBER.encode(self._me))
        with tunnel.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._beat, tunnel)
                await link.serve(on_frames)
                tunnel.scope.cancel()
        if (far_end := tunnel.far_end) and self._tunnels.get(far_end.id) is tunnel:
            del self._tunnels[far_end.id]
            self._deliver(StreamLost(far_end, Loss.RESET, "the tunnel was dropped"))
            self._on_batch()

    async def close(self, last_message: object | None) -> None:
        """Returns when the far ends have read all that was sent."""
        for tunnel in list(self._tunnels.values()):
            if last_message and tunnel.far_end:
                self.send(tunnel.far_end, last_message)
        for tunnel in list(self._tunnels.values()):
            await tunnel.link.flush()
            tunnel.link.hang_up()
        while self._tunnels:
            await trio.sleep(FLUSH_POLL_S)

    def _dispatch(self, envelope: Envelope) -> None:
        me, seed = self._me, self._seed()
        way = next(iter(self._tunnels), b"") if me.zone else envelope.to.id
        if tunnel := self._tunnels.get(way):
            tunnel.send(_ENVELOPE.encode(envelope))
        elif seed and seed.id != me.id and not me.zone:
            self._transport.send(seed, envelope)

    def _open(self, tunnel: _Tunnel, far_end: Member) -> None:
        for old in [each for each in self._tunnels if self._me.zone or each == far_end.id]:
            self._tunnels.pop(old).scope.cancel()
        tunnel.far_end, self._tunnels[far_end.id] = far_end, tunnel
        # What was sent since the last tunnel was dropped is lost.
        self._deliver(StreamLost(far_end, Loss.RESET, "the tunnel is new"))
        self._deliver(Contacts((far_end,)))

    async def _beat(self, tunnel: _Tunnel) -> None:
        """On a slow line, one large message would otherwise make its sender look dead."""
        silent, reads = 0, 0
        while silent < SILENT_BEATS:
            await trio.sleep(BEAT_S)
            if not tunnel.link.backlog_bytes:
                tunnel.send(_BEAT)
            silent, reads = (silent + 1) * (reads == tunnel.link.reads), tunnel.link.reads
            if not silent and tunnel.far_end:
                self._deliver(Heard(tunnel.far_end.id))
        tunnel.scope.cancel()
