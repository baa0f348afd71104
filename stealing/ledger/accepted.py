"""Results as the ledger has accepted them, on their way to a script or a parent."""

from collections.abc import Iterator

from swimpool.p2p.record import record
from swimpool.stealing.ledger.entries import (
    Result,
    weight_bytes,
)


@record
class Accepted:
    """The calls for which a result was the first. They may be fewer than it holds."""

    position: int  # in ledger order
    result: Result
    parts: tuple[tuple[int, int], ...]
    remark: str = ""  # on a failure whose host may be the cause


def in_batches(results: list[Accepted], most_bytes: int) -> Iterator[tuple[Accepted, ...]]:
    """A larger result is a batch by itself."""
    start = size = 0
    for at, accepted in enumerate(results):
        weight = weight_bytes(accepted.result)
        if size and size + weight > most_bytes:
            yield tuple(results[start:at])
            start, size = at, 0
        size += weight
    if size:
        yield tuple(results[start:])
