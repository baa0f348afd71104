"""What peers tell each other about who is alive, and which of two claims wins."""

import enum
from typing import TypeAlias

from swimpool.p2p.record import record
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


class _Derived:
    """What follows from a record's fields. Gossip reads these far more often than it makes one."""

    __slots__ = ("id", "is_accusation", "rank", "size_bytes")
    id: PeerId
    is_accusation: bool  # it rests on silence alone, which may be the fault of whoever listened
    rank: int
    size_bytes: int


@record
class Record(_Derived):
    """A claim about one member. Tables, queues and messages all share the same object."""

    member: Member
    incarnation: int = 0  # only the member itself raises it
    state: State = State.ALIVE
    certain: bool = False  # it left, or its process is known to be gone
    witnesses: tuple[PeerId, ...] = ()  # who failed to reach a suspect

    def __post_init__(self) -> None:
        derive = object.__setattr__
        derive(self, "id", self.member.id)
        derive(self, "is_accusation", self.state is not State.ALIVE and not self.certain)
        derive(self, "rank", self._rank())
        derive(self, "size_bytes", self._size_bytes())

    def _rank(self) -> int:
        """SWIM's precedence rule: of two claims about a member, the higher rank wins.

        A later incarnation beats everything, so any accusation can be refuted. Within one
        incarnation the worse state wins, then proof, then the number of witnesses.
        """
        rank = self.incarnation * len(State) + self.state
        rank = rank * 2 + self.certain
        return rank * (MAX_WITNESSES + 1) + min(len(self.witnesses), MAX_WITNESSES)

    def _size_bytes(self) -> int:
        """An upper bound on the encoded size."""
        member = self.member
        size = 12 if self.incarnation < 1 << 16 else 18  # the numbers and arrays
        for text in (member.host, member.label, member.zone, *member.addresses):
            length = len(text.encode(errors="surrogatepass"))
            size += length + (1 if length < 24 else 3)
        for id in (member.id, *self.witnesses):
            size += len(id) + (1 if len(id) < 24 else 3)
        return size


@record
class Ping:
    sequence: int
    target: PeerId  # another peer may have taken over the port
    records: tuple[Record, ...]


@record
class Pong:
    sequence: int
    members: int  # how many the sender holds live: a cheap sign that two tables differ
    records: tuple[Record, ...]


@record
class PingFor:
    """Asks a helper to ping `target`, and to answer with `Pong` or `Nack`."""

    sequence: int
    target: PeerId
    records: tuple[Record, ...]


@record
class Nack:
    """The helper is alive, and got no answer either."""

    sequence: int
    records: tuple[Record, ...]


@record
class Gossip:
    records: tuple[Record, ...]


@record
class Join:
    """The sender's table, and a request for what is missing from it. Streams only."""

    records: tuple[Record, ...]


@record
class Snapshot:
    """The answer to `Join`: what its sender lacks, or has an older record of. Streams only."""

    records: tuple[Record, ...]


SwimMessage: TypeAlias = Ping | Pong | PingFor | Nack | Gossip | Join | Snapshot
