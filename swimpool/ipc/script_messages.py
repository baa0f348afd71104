"""What a script and its peer say to each other about the process, besides the core's requests."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from swimpool.discovery.allowance import Allowance
from swimpool.ipc.packing import Packer
from swimpool.stealing.claims import ExitReason, Launch
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.protocol.client import Described, Reply, Request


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
    quiet: bool = False
    outdated_launch: str = ""
    grace_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Configure:
    """The script's first message."""

    launch: Launch
    max_workers: int | None
    allowance: Allowance
    sharing: Sharing | None

    def config(self, storage: Storage) -> Config:
        has, sharing = self.allowance, self.sharing
        config = Config(
            storage,
            self.launch,
            self.max_workers or has.cpus,
            cpus=has.cpus,
            gpus=len(has.gpus),
            memory_bytes=has.memory_bytes,
        )
        if sharing is None:
            return config
        return replace(
            config,
            replicas=sharing.replicas,
            time_limit_s=sharing.time_left_s,
            idle_timeout_s=sharing.idle_timeout_s,
            quiet=sharing.quiet,
            outdated_launch=sharing.outdated_launch,
        )


@dataclass(frozen=True, slots=True)
class Evict:
    """The script has had a warning signal."""

    signal: int


@dataclass(frozen=True, slots=True)
class Lingering:
    """The peer stays so long at most, for calls that are saving. The script must stay too."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Farewell:
    """The peer's last message."""

    parting: ExitReason
    error: str = ""  # why this peer cannot work, if that is why it leaves


ToPeer: TypeAlias = Configure | Evict | Described | Request
ToScript: TypeAlias = Reply | Lingering | Farewell

TO_PEER: Packer[ToPeer] = Packer(ToPeer)
TO_SCRIPT: Packer[ToScript] = Packer(ToScript)
