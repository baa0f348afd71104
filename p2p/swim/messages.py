"""What peers tell each other about who is alive, and which of two claims wins."""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from swimpool.p2p.wire import MAX_DATAGRAM_BYTES, Member, PeerId

MAX_WITNESSES = 3  # the first accuser and two confirmations
SEAL_BYTES = 80  # what the transport may add to a datagram
HEADER_BYTES = 48  # the name, numbers and id in any datagram, besides its records
RECORDS_BYTES = MAX_DATAGRAM_BYTES - SEAL_BYTES - HEADER_BYTES


class State(enum.IntEnum):
    ALIVE = 0
    SUSPECT = 1
    DEAD = 2
    LEFT = 3


@dataclass(frozen=True)
class Record:
    """A claim about one member. Tables, queues and messages all share the same object."""

    member: Member
    incarnation: int = 0  # only the member itself raises it
    state: State = State.ALIVE
    certain: bool = False  # it left, or its process is known to be gone
    witnesses: tuple[PeerId, ...] = ()  # who failed to reach a suspect

    @cached_property
    def rank(self) -> int:
        """SWIM's precedence rule: of two claims about a member, the higher rank wins.

        A later incarnation beats everything, so any accusation can be refuted. Within one
        incarnation the worse state wins, then proof, then the number of witnesses.
        """
        rank = self.incarnation * len(State) + self.state
        rank = rank * 2 + self.certain
        return rank * (MAX_WITNESSES + 1) + min(len(self.witnesses), MAX_WITNESSES)

    @cached_property
    def is_accusation(self) -> bool:
        """Whether this rests on silence alone, which may be the fault of whoever listened."""
        return self.state is not State.ALIVE and not self.certain

    @cached_property
    def size_bytes(self) -> int:
        """An upper bound on the encoded size."""
        member = self.member
        texts = (member.host, member.label, *member.addresses)
        strings = (member.id, *self.witnesses, *(text.encode() for text in texts))
        numbers_and_arrays = 12 if self.incarnation < 1 << 16 else 18
        return numbers_and_arrays + sum(len(s) + (1 if len(s) < 24 else 3) for s in strings)


@dataclass(frozen=True, slots=True)
class Ping:
    sequence: int
    target: PeerId  # another peer may have taken over the port
    records: tuple[Record, ...]


@dataclass(frozen=True, slots=True)
class Pong:
    sequence: int
    members: int  # how many the sender holds live: a cheap sign that two tables differ
    records: tuple[Record, ...]


@dataclass(frozen=True, slots=True)
class PingFor:
    """Asks a helper to ping `target`, and to answer with `Pong` or `Nack`."""

    sequence: int
    target: PeerId
    records: tuple[Record, ...]


@dataclass(frozen=True, slots=True)
class Nack:
    """The helper is alive, and got no answer either."""

    sequence: int
    records: tuple[Record, ...]


@dataclass(frozen=True, slots=True)
class Gossip:
    records: tuple[Record, ...]


@dataclass(frozen=True, slots=True)
class Join:
    """The sender's whole table, and a request for the receiver's. Streams only."""

    records: tuple[Record, ...]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The answer to `Join`. Streams only."""

    records: tuple[Record, ...]


SwimMessage: TypeAlias = Ping | Pong | PingFor | Nack | Gossip | Join | Snapshot
