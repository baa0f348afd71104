"""What a peer and its worker say of a call's children. Most workers never import this."""

from dataclasses import dataclass
from typing import TypeAlias

from swimpool.stealing.ledger.entries import Blob, Job, Remembered, Span, Voided
from swimpool.stealing.ledger.state import Accepted


@dataclass(frozen=True, slots=True)
class Spawn:
    job: Job
    blobs: tuple[Blob, ...]
    voided: Voided | None


@dataclass(frozen=True, slots=True)
class AbortChildren:
    parent: Span
    children: tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Wait:
    """The worker has halted itself, and `RunOver` follows. `GoOn` answers it."""

    child: Span | None
    lends_worker: bool


@dataclass(frozen=True, slots=True)
class StopWaiting:
    parent: Span


@dataclass(frozen=True, slots=True)
class GoOn:
    """The innermost waiting call goes on, as a chunk of its own with this serial number."""

    serial: int
    results: tuple[Accepted, ...]


Message: TypeAlias = Spawn | AbortChildren | Wait | StopWaiting | Remembered | GoOn
