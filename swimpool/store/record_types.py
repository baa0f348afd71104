"""What the records of term files and spill files hold."""

from typing import TypeAlias

from swimpool.p2p.codec import Codec
from swimpool.p2p.record import record
from swimpool.p2p.wire import Malformed
from swimpool.stealing.claims import Claim
from swimpool.stealing.ledger.entries import Entry
from swimpool.store.records import Record


@record
class Inherited:
    """Follows a claim: the files that this seed read past their earlier ends, and how far.

    A deposed seed may write on for a while. This keeps those late entries from changing the order
    of the ledger, or which result came first.
    """

    lengths: tuple[tuple[str, int], ...]


@record
class SpillOf:
    """Heads the entries that a peer wrote for itself during a launch."""

    launch: str


@record
class Stamp:
    """The seed's clock as it wrote the entries that follow. Only ages and reports use it."""

    unix_s: float


Stored: TypeAlias = Claim | Inherited | SpillOf | Stamp | Entry

CODEC: Codec[Stored] = Codec(Stored)


def decode(record: Record | None) -> Stored | None:
    try:
        return CODEC.decode(record.payload) if record else None
    except Malformed:
        return None
