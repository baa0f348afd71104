"""What a script and its peer say to each other about the process, besides the core's requests."""

from dataclasses import replace
from typing import TypeAlias

from swimpool.discovery.allowance import Allowance
from swimpool.ipc.packing import Packer
from swimpool.p2p.record import record
from swimpool.stealing.claims import ExitReason, Launch
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.protocol.client import Described, Reply, Request
from swimpool.stealing.protocol.summary import Summary
from swimpool.stealing.resources import Size

TUNNEL_GREETING = b"swimpool tunnel to "


@record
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
    works_here: bool = True
    has_script: bool = True
    interactive: bool = False
    zone: str = ""  # behind a tunnel. `run` is then the path of the socket at which that ends


@record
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
            workers=config.workers if sharing.works_here else 0,
            has_script=sharing.has_script,
            interactive=sharing.interactive,
            replicas=sharing.replicas,
            time_limit_s=sharing.time_left_s,
            idle_timeout_s=sharing.idle_timeout_s,
            quiet=sharing.quiet,
            outdated_launch=sharing.outdated_launch,
        )


@record
class Evict:
    """The script has had a warning signal."""

    signal: int


@record
class Lingering:
    """The peer stays so long at most, for calls that are saving. The script must stay too."""

    seconds: float


@record
class Farewell:
    """The peer's last message."""

    parting: ExitReason
    error: str = ""  # why this peer cannot work, if that is why it leaves


@record
class Tunnel:
    """The way to one peer on a host that only ssh reaches."""

    name: str  # of that peer, which outlasts the script
    host: str
    command: tuple[str, ...]  # runs the shell script on its input there
    script: bytes  # starts the far end, which greets with `TUNNEL_GREETING` and its versions
    order: bytes  # one line, from which the far end starts the peer unless it is there


@record
class OpenTunnels:
    tunnels: tuple[Tunnel, ...]
    given_up: tuple[str, ...] = ()  # the names of others, which are not to be tried again


@record
class TunnelState:
    name: str
    host: str
    is_open: bool = False
    trouble: str = ""  # why the last try failed; none while the first is under way


@record
class Survey:
    """Asks how the run stands. `Standing` answers it."""

    token: int


@record
class Standing:
    token: int = 0
    summary: Summary | None = None  # unless another peer is the seed
    backlog: tuple[tuple[Size, int], ...] = ()  # the calls that more peers could start now
    tunnels: tuple[TunnelState, ...] = ()


ToPeer: TypeAlias = Configure | Evict | OpenTunnels | Survey | Described | Request
ToScript: TypeAlias = Reply | Standing | Lingering | Farewell

TO_PEER: Packer[ToPeer] = Packer(ToPeer)
TO_SCRIPT: Packer[ToScript] = Packer(ToScript)
