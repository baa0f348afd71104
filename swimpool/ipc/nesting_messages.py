"""What a peer and its worker say of a call's children. Most workers never import this."""

from typing import TypeAlias

from swimpool.p2p.record import record
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Blob, Job, Remembered, Span, Voided


@record
class Spawn:
    job: Job
    blobs: tuple[Blob, ...]
    voided: Voided | None


@record
class AbortChildren:
    parent: Span
    children: tuple[Span, ...]


@record
class Wait:
    """The worker has halted itself, and `RunOver` follows. `GoOn` answers it."""

    child: Span | None
    lends_worker: bool


@record
class StopWaiting:
    parent: Span


@record
class GoOn:
    """The innermost waiting call goes on, as a chunk of its own with this serial number."""

    serial: int
    results: tuple[Accepted, ...]


Message: TypeAlias = Spawn | AbortChildren | Wait | StopWaiting | Remembered | GoOn
