"""The codec of a run's network, and the messages on it that the shell handles, not the core."""

from swimpool.p2p.codec import Codec
from swimpool.p2p.record import record
from swimpool.p2p.wire import Member
from swimpool.stealing.protocol.messages import Message
from swimpool.stealing.protocol.summary import Summary


@record
class Printed:
    lines: bytes


@record
class Inquire:
    """The seed answers with a `Summary`, and any other peer with a `Referral`."""

    stop: bool


@record
class Referral:
    seed: Member | None


@record
class OtherDirectory:
    """From the seed, to a peer that was started on a copy of its run directory."""

    path: str  # the seed's


@record
class Envelope:
    """A message between two zones, on its way through the client that has the tunnels."""

    sender: Member
    to: Member
    is_datagram: bool
    body: bytes


CODEC: Codec[object] = Codec(
    Message | Printed | Inquire | Referral | OtherDirectory | Summary | Envelope
)
