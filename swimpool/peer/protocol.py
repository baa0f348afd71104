"""What a script and its peer say to each other about the process, besides the core's requests."""

from dataclasses import dataclass
from typing import TypeAlias

from swimpool.p2p.codec import Codec
from swimpool.stealing.requests import Reply, Request
from swimpool.stealing.terms import Launch, Parting


@dataclass(frozen=True, slots=True)
class Sharing:
    """How to meet the other peers."""

    run: str  # a directory, or mdns://name
    secret: bytes
    label: str
    listen: tuple[str, ...]
    advertise: tuple[str, ...]
    port: int
    replicas: int
    time_left_s: float
    idle_timeout_s: float
    forward_output: bool
    join: tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class Configure:
    """The script's first message."""

    launch: Launch
    workers: int
    workers_source: str
    sharing: Sharing | None


@dataclass(frozen=True, slots=True)
class Evict:
    """The script has had a warning signal."""


@dataclass(frozen=True, slots=True)
class Farewell:
    """The peer's last message."""

    parting: Parting
    error: str = ""  # why it could not start


ToPeer: TypeAlias = Configure | Evict | Request
ToScript: TypeAlias = Reply | Farewell

TO_PEER: Codec[ToPeer] = Codec(ToPeer)
TO_SCRIPT: Codec[ToScript] = Codec(ToScript)
