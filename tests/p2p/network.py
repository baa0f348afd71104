"""Real transports on loopback, for the tests of this folder."""

import contextlib
import os
import ssl
from dataclasses import dataclass

import trio

from swimpool.p2p.codec import Codec
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.transport.hello import Greeter
from swimpool.p2p.transport.sockets import listen
from swimpool.p2p.transport.transport import PYTHON_VERSION, Transport
from swimpool.p2p.wire import PROTOCOL_VERSION, Member, Received, ReceivedDatagram, StreamLost
from tests.farm import PATIENCE_S

OURS = Credentials(bytes(range(32)))
THEIRS = Credentials(bytes(32))


@dataclass(frozen=True)
class Note:
    number: int
    data: bytes = b""


class CountingCodec(Codec):
    decodes = 0

    def decode(self, data):
        self.decodes += 1
        return super().decode(data)


def member(port, addresses=("127.0.0.1",)):
    return Member(os.urandom(8), "host", "", tuple(addresses), port)


async def until(condition):
    with trio.fail_after(PATIENCE_S):
        while not condition():
            await trio.sleep(0.001)


class Node:
    """A transport that records what it delivers."""

    def __init__(self, bind=("127.0.0.1",), advertise=None, port=0, credentials=OURS, **options):
        self.sockets = listen(bind, port)
        self.me = member(self.sockets.port, advertise or bind)
        self.codec = CountingCodec(Note)
        self.received, self.datagrams, self.losses, self.log = [], [], [], []
        self.react = lambda event: None
        self.transport = Transport(
            self.me, self.sockets, credentials, self.codec, self._record, self.log.append, **options
        )
        self._scope = trio.CancelScope()
        self._stopped = trio.Event()

    def _record(self, event):
        kinds = {Received: self.received, ReceivedDatagram: self.datagrams, StreamLost: self.losses}
        kinds[type(event)].append(event)
        self.react(event)

    async def run(self):
        with self._scope:
            await self.transport.run()
        self._stopped.set()

    async def stop(self):
        self._scope.cancel()
        await self._stopped.wait()

    def numbers(self, sender=None):
        return [e.message.number for e in self.received if sender in (None, e.sender)]

    async def tell(self, other):
        """Send one message and wait until it is there."""
        count = len(other.received)
        self.transport.send(other.me, Note(count))
        await until(lambda: len(other.received) > count)

    async def fail_to_reach(self, peer):
        count = len(self.losses)
        self.transport.send(peer, Note(0))
        await until(lambda: len(self.losses) > count)
        return self.losses[count]


def start(nursery, *args, **options):
    node = Node(*args, **options)
    nursery.start_soon(node.run)
    return node


def frame(payload):
    return len(payload).to_bytes(4) + payload


def hello_frame(me, meant):
    return frame(Greeter(me, OURS, PROTOCOL_VERSION, PYTHON_VERSION).hello(meant))


async def open_tcp(node):
    sock = trio.socket.socket()
    await sock.connect(("127.0.0.1", node.me.port))
    return trio.SocketStream(sock)


@contextlib.asynccontextmanager
async def open_tls(node, context=None):
    """A hand-driven connection, for saying what a transport never would."""
    async with await open_tcp(node) as tcp:
        yield trio.SSLStream(tcp, context or OURS.tls_context(server_side=False))


async def until_dropped(stream):
    with trio.fail_after(PATIENCE_S), contextlib.suppress(trio.BrokenResourceError, ssl.SSLError):
        while await stream.receive_some():
            pass


def open_files():
    return len(os.listdir("/dev/fd"))
