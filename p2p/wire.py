"""The words that the sans-IO machines and the transport have in common."""

import enum
from typing import TypeAlias

from swimpool.p2p.record import record

PROTOCOL_VERSION = 2
PEER_ID_BYTES = 8
MAX_ADDRESSES = 8
MAX_DATAGRAM_BYTES = 1400
MAX_VALUE_BYTES = 1 << 30  # one function, argument or result
MAX_FRAME_BYTES = MAX_VALUE_BYTES + (64 << 20)

PeerId: TypeAlias = bytes


class Malformed(Exception):
    """The bytes are not a frame, or not the CBOR form of the expected type."""


@record
class Member:
    """Who a peer is and where it listens. It never changes while the peer lives."""

    id: PeerId
    host: str
    label: str  # its array index or rank, for people only
    addresses: tuple[str, ...]  # IP addresses, the most promising first
    port: int  # the same for TCP and UDP
    zone: str = ""  # names a group of hosts behind tunnels. Only those of one zone reach each other

    def __str__(self) -> str:
        element = f" (element {self.label})" if self.label else ""
        return f"{self.id.hex()[:6]} on {self.host}{element}"


@record
class Send:
    """Send a message on a stream. It arrives in order, or `StreamLost` follows."""

    to: Member
    message: object


@record
class SendDatagram:
    to: Member
    message: object


@record
class Received:
    """An authenticated message from a stream."""

    sender: Member
    message: object


@record
class ReceivedDatagram:
    """An authenticated datagram. It may be late, or a replay."""

    sender: PeerId
    message: object


@record
class Heard:
    """Bytes are coming from this peer, though its messages may be stuck behind a large one."""

    peer: PeerId


class Loss(enum.Enum):
    RESET = "an open stream broke"
    GONE = "refused, or another peer answered, where this peer has authenticated before"
    REFUSED = "refused at every address, at none of which it has authenticated"
    SILENT = "no answer in time"
    REJECTED = "it answered with other credentials or another version"


@record
class StreamLost:
    """A stream broke or could not be opened. Messages that were sent on it may be lost."""

    peer: Member
    loss: Loss
    detail: str = ""  # for people: the addresses tried, or both versions
