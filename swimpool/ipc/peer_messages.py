"""The codec of a run's network, and the messages on it that the shell handles, not the core."""

from dataclasses import dataclass

from swimpool.p2p.codec import Codec
from swimpool.p2p.wire import Member
from swimpool.stealing.protocol.messages import Message
from swimpool.stealing.protocol.summary import Summary


@dataclass(frozen=True, slots=True)
class Printed:
    lines: bytes


@dataclass(frozen=True, slots=True)
class Inquire:
    """The seed answers with a `Summary`, and any other peer with a `Referral`."""

    stop: bool


@dataclass(frozen=True, slots=True)
class Referral:
    seed: Member | None


@dataclass(frozen=True, slots=True)
class OtherDirectory:
    """From the seed, to a peer that was started on a copy of its run directory."""

    path: str  # the seed's


@dataclass(frozen=True, slots=True)
class Envelope:
    """A message between two zones, on its way through the client that has the tunnels."""

    sender: Member
    to: Member
    is_datagram: bool
    body: bytes


CODEC: Codec[object] = Codec(
    Message | Printed | Inquire | Referral | OtherDirectory | Summary | Envelope
)
