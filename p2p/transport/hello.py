"""The first frame in each direction, which says who is there.

The listener speaks first. The dialer answers on only one of the connections that it raced, so the
listener never takes a loser for a stream.
"""

import trio

from swimpool.p2p.codec import Codec
from swimpool.p2p.credentials import Credentials
from swimpool.p2p.record import record
from swimpool.p2p.transport.channel import Channel
from swimpool.p2p.wire import MAX_ADDRESSES, Malformed, Member, PeerId

MAX_HELLO_BYTES = 4096


@record
class Hello:
    """These fields are the same in every protocol version. Only what is in `body` may change."""

    protocol: int
    python: str
    id: PeerId
    body: bytes


@record
class Introduction:
    member: Member
    meant: PeerId  # whom the dialer wants; empty from the listener


_HELLO: Codec[Hello] = Codec(Hello)
_INTRODUCTION: Codec[Introduction] = Codec(Introduction)


class Greeter:
    """What this peer shows and checks in a handshake, on either side of it."""

    def __init__(self, me: Member, credentials: Credentials, protocol: int, python: str) -> None:
        self.me = me
        self.client_context = credentials.tls_context(server_side=False)
        self.server_context = credentials.tls_context(server_side=True)
        self.turns = trio.Lock()
        self._protocol = protocol
        self._python = python

    def hello(self, meant: PeerId = b"") -> bytes:
        body = _INTRODUCTION.encode(Introduction(self.me, meant))
        return _HELLO.encode(Hello(self._protocol, self._python, self.me.id, body))

    def mismatch(self, hello: Hello) -> str:
        """Why these two peers cannot work together, or nothing if they can."""
        if hello.protocol != self._protocol:
            return (
                f"it speaks protocol {hello.protocol} and this peer protocol {self._protocol}; "
                "install the same version of swimpool for both"
            )
        if hello.python != self._python:
            return (
                f"it runs Python {hello.python} and this peer Python {self._python}; "
                "start both with the same Python"
            )
        return ""


async def read_hello(channel: Channel) -> Hello:
    return _HELLO.decode(await channel.next_frame(MAX_HELLO_BYTES))


def read_introduction(hello: Hello) -> Introduction:
    introduction = _INTRODUCTION.decode(hello.body)
    if introduction.member.id != hello.id or len(introduction.member.addresses) > MAX_ADDRESSES:
        raise Malformed("a hello with two ids or too many addresses")
    return introduction
