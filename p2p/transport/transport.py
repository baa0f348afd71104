"""A peer's connection to the others: authenticated streams and datagrams, on trio."""

import contextlib
import ipaddress
import math
import socket
import sys
from collections.abc import Callable
from typing import Any

import trio

from swimpool.p2p.codec import Codec
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.datagrams import Sealer
from swimpool.p2p.transport.accepting import Acceptor
from swimpool.p2p.transport.dialing import identify
from swimpool.p2p.transport.hello import Greeter
from swimpool.p2p.transport.limits import Limits, claim_limits
from swimpool.p2p.transport.links import Links
from swimpool.p2p.transport.sockets import Sockets, socket_address
from swimpool.p2p.wire import (
    MAX_DATAGRAM_BYTES,
    MAX_FRAME_BYTES,
    PROTOCOL_VERSION,
    Malformed,
    Member,
    Received,
    ReceivedDatagram,
    StreamLost,
)

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
DATAGRAMS_PER_TURN = 64
COMPLAINT_INTERVAL_S = 60.0


class Transport:
    """Sends messages to members, and passes what arrives or goes wrong to `deliver`.

    `deliver` is called only from `run`. It must be quick, and it may send. So may `on_batch`,
    which follows once for all that arrived together.
    """

    def __init__(
        self,
        me: Member,
        sockets: Sockets,
        credentials: Credentials,
        codec: Codec[Any],
        deliver: Callable[[Received | ReceivedDatagram | StreamLost], None],
        log: Callable[[str], None],
        *,
        on_batch: Callable[[], None] = lambda: None,
        python: str = PYTHON_VERSION,
        protocol: int = PROTOCOL_VERSION,
        limits: Limits | None = None,
    ) -> None:
        limits = limits or claim_limits()
        self._greeter = greeter = Greeter(me, credentials, protocol, python)
        self._sockets = sockets
        self._codec = codec
        self._deliver = deliver
        self._on_batch = on_batch
        self._log = log
        self._sealer = Sealer(me.id, credentials, protocol)
        self._links = Links(greeter, limits, codec, deliver, on_batch)
        self._acceptor = Acceptor(greeter, limits, self._links.adopt, self._complain)
        self._complained_at: dict[str, float] = {}

    async def run(self) -> None:
        """Serve until cancelled, then close every socket."""
        try:
            async with trio.open_nursery() as nursery:
                for sock in self._sockets.tcp:
                    nursery.start_soon(self._acceptor.serve, sock)
                for sock in self._sockets.udp:
                    nursery.start_soon(self._receive_datagrams, sock)
                nursery.start_soon(self._links.run)
        finally:
            self._sockets.close()  # first, so that whoever notices and dials again is refused
            self._links.close()

    def send(self, to: Member, message: object) -> None:
        """Queue a message. It arrives in order, or `StreamLost` follows."""
        pieces = self._codec.pieces(message)
        if (size := sum(map(len, pieces))) > MAX_FRAME_BYTES:
            raise ValueError(f"a message holds {MAX_FRAME_BYTES} bytes, not {size}")
        self._links.send(to, pieces)

    def batch(self) -> contextlib.AbstractContextManager[None]:
        """What is sent within this is written at its end, not in the event loop's next turn."""
        return self._links.batch()

    def send_datagram(self, to: Member, message: object) -> None:
        """Send a small message at once, with no word of whether it arrived."""
        for address, datagram in self._sealer.seal(to, self._codec.encode(message)):
            with contextlib.suppress(OSError):
                family, where = socket_address(address, to.port)
                if sock := self._datagram_socket(family, where[0]):
                    sock.sendto(datagram, where)

    async def identify(self, addresses: list[str], port: int) -> Member | str:
        """Learns who listens at a place that a person has named. See `dialing.identify`."""
        return await identify(self._greeter, addresses, port)

    async def flush(self) -> None:
        """Wait until what is queued has reached the other hosts or is lost.

        It is not enough that this kernel has it: an exit with unread input resets the connection,
        which discards what is still unsent. This needs `run`, and has no timeout of its own.
        """
        await self._links.flush()

    def _datagram_socket(self, family: int, address: str) -> socket.socket | None:
        """Of several, the one whose address shares the longest prefix with the destination."""
        fitting = [sock for sock in self._sockets.udp if sock.family == family]
        if len(fitting) > 1:
            return min(fitting, key=lambda sock: _bits(sock.getsockname()[0]) ^ _bits(address))
        return fitting[0] if fitting else None

    async def _receive_datagrams(self, sock: socket.socket) -> None:
        while True:
            await trio.lowlevel.wait_readable(sock)
            for _ in range(DATAGRAMS_PER_TURN):
                try:
                    datagram = sock.recv(MAX_DATAGRAM_BYTES + 1)  # one more shows an oversized one
                except OSError:
                    break
                if opened := self._sealer.open(datagram):
                    self._on_datagram(*opened)
            self._on_batch()

    def _on_datagram(self, sender: bytes, payload: bytes) -> None:
        try:
            message = self._codec.decode(payload)
        except Malformed as error:
            self._complain("datagram", f"{sender.hex()[:6]} sent a malformed datagram ({error})")
        else:
            self._deliver(ReceivedDatagram(sender, message))

    def _complain(self, topic: str, line: str) -> None:
        """Log at most one line a minute for each topic, so that other hosts cannot fill the log."""
        now = trio.current_time()
        if now - self._complained_at.get(topic, -math.inf) >= COMPLAINT_INTERVAL_S:
            self._complained_at[topic] = now
            self._log(line)


def _bits(address: str) -> int:
    return int(ipaddress.ip_address(address))
