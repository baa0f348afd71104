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


CODEC: Codec[object] = Codec(Message | Printed | Inquire | Referral | OtherDirectory | Summary)
