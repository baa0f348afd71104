"""What `pool.launch` asks for: one kind of element, each a peer with no script."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypedDict, TypeVar

from swimpool import units
from swimpool.launchers import registry
from swimpool.launchers.backends.builtin import BuiltIn, native
from swimpool.launchers.backends.direct import Here, Ssh
from swimpool.launchers.backends.hosts import Host, parse_hosts, read_hosts
from swimpool.launchers.checks import check_qsub, check_startup, check_variables
from swimpool.launchers.plan import Plan
from swimpool.launchers.protocol import Launcher
from swimpool.launchers.startup import Command, Startup
from swimpool.settings import MAX_WORKERS
from swimpool.stealing.ids import digest
from swimpool.stealing.resources import UNLIMITED, Capacity
from swimpool.store.directory import RunDirectory
from swimpool.store.submissions import WITHOUT_QUEUE, JobArray

MAX_ELEMENTS = 1_000_000
MAX_DIRECT_ELEMENTS = 1024  # at once, where no scheduler holds them back

_JOIN = Command("from swimpool.script.joining import main; main()", is_code=True)

T = TypeVar("T")


class Keywords(TypedDict, total=False):
    on: str | None
    keep: int | None
    at_once: int | None
    cpus: int | None
    gpus: int | None
    memory: str | None
    time: str | None
    queue: str | None
    option: str | Iterable[str]
    hosts: str | Iterable[str]
    hostfile: str | os.PathLike[str] | None
    tunnel: bool
    setup: str | Iterable[str]
    wrapper: str
    python: str | os.PathLike[str] | None
    dry_run: bool


@dataclass(frozen=True)
class Joiners:
    on: str
    wanted: JobArray  # its count is the most in all
    startup: Startup
    hosts: tuple[Host, ...]
    keep: int | None
    tunnel: bool

    @property
    def kind(self) -> str:
        """The same for the same request, whatever its numbers of elements."""
        each = replace(self.wanted, count=0, at_once=None)
        return digest(ascii((self.on, each, self.startup, self.hosts)).encode()).hex()

    @property
    def capacity(self) -> Capacity:
        """Of each element, as far as that is known beforehand."""
        wanted, is_whole_host = self.wanted, self.on in (*WITHOUT_QUEUE, "ec2")
        return Capacity(
            wanted.cpus or (UNLIMITED if is_whole_host else 1),
            wanted.gpus or (UNLIMITED if is_whole_host else 0),
            wanted.memory_mib << 20 if wanted.memory_mib else UNLIMITED,
            wanted.time_s or float("inf"),
        )

    def launcher(self) -> Launcher:
        most_alive = min(self.wanted.count, self.keep or MAX_ELEMENTS)
        if self.on in WITHOUT_QUEUE and most_alive > MAX_DIRECT_ELEMENTS:
            raise ValueError(f"at most {MAX_DIRECT_ELEMENTS} peers can run at once with no queue")
        if self.on in ("local", "ssh"):
            launcher: Launcher = Ssh(self.hosts, most_alive) if self.hosts else Here(most_alive)
        else:
            check_qsub(self.on)
            launcher = registry.load(self.on)
        if self.wanted.at_once and isinstance(launcher, BuiltIn) and not launcher.supervised:
            raise ValueError(f"{self.on} has no queue, so use keep= in place of at_once=")
        return launcher

    def plan(self, launch: str, run: str, directory: RunDirectory) -> Plan:
        check_variables(self.on, run)
        again = "swimpool", "join", run
        plan = Plan(launch, self.on, run, directory, self.startup, _JOIN, again, self.wanted)
        return replace(plan, kind=self.kind)


def read_request(n: int | None, given: Keywords) -> Joiners:
    """Checks the arguments of `pool.launch`."""
    if unknown := sorted(given.keys() - Keywords.__annotations__.keys()):
        names = ", ".join(Keywords.__annotations__)
        raise TypeError(f"launch has no option {unknown[0]!r}. It takes: {names}.")
    listed = _texts("hosts", given.get("hosts"))
    hosts = [host for text in listed for line in text.splitlines() for host in parse_hosts(line)]
    if hostfile := given.get("hostfile"):
        hosts += read_hosts(os.fspath(hostfile))
    tunnel = bool(given.get("tunnel"))
    on = given.get("on") or ("ssh" if tunnel or "hosts" in given or hosts else registry.detect())
    if (on == "ssh") != bool(hosts) or (tunnel and not hosts):
        raise ValueError(
            "on='ssh' and tunnel=True need hosts, as in hosts=['ada@lab1'], and no other "
            "launcher takes any"
        )
    keep = _count("keep", given.get("keep"), 1, MAX_ELEMENTS)
    count = _count("n", n, 1, MAX_ELEMENTS) or (MAX_ELEMENTS if keep else len(hosts))
    if not count:
        raise ValueError("say how many elements to start, as in pool.launch(4), or give keep=")
    wanted = JobArray(
        name="",
        script="",
        log_prefix="",
        count=count,
        at_once=_count("at_once", given.get("at_once"), 1, MAX_ELEMENTS),
        cpus=_count("cpus", given.get("cpus"), 1, MAX_WORKERS),
        gpus=_count("gpus", given.get("gpus"), 0, MAX_WORKERS),
        memory_mib=_read("memory", given.get("memory"), units.size_mib, "4G"),
        time_s=_read("time", given.get("time"), units.duration_s, "2h"),
        queue=_read("queue", given.get("queue"), str, "short"),
        options=_texts("option", given.get("option")),
    )
    native(wanted)  # raises if one cannot be split into words
    if keep and wanted.at_once:
        raise ValueError("keep= already limits how many run at once. Leave out at_once=.")
    python = given.get("python")
    startup = Startup(
        os.fspath(python) if python else None,
        _texts("setup", given.get("setup")),
        _read("wrapper", given.get("wrapper"), str.strip, "apptainer exec image.sif") or "",
    )
    if tunnel:  # this host's programs and home say nothing of the others'
        check_startup(replace(startup, python=None), on)
    else:
        startup = replace(startup, python=startup.python and os.path.expanduser(startup.python))
        check_startup(startup, on)
    return Joiners(on, wanted, startup, tuple(hosts), keep, tunnel)


def _count(name: str, given: int | None, least: int, most: int) -> int | None:
    if given is None:
        return None
    if not hasattr(given, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {given!r:.80}")
    if not least <= given <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, not {given}")
    return int(given)


def _read(name: str, given: str | None, read: Callable[[str], T], example: str) -> T | None:
    if given is not None and not isinstance(given, str):
        raise TypeError(f"{name} must be text, such as {example!r}, not {given!r:.80}")
    return None if given is None else read(given)


def _texts(name: str, given: str | Iterable[str] | None) -> tuple[str, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    texts = () if given is None else tuple(given) if is_list else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{name} must be text or a list of texts, not {given!r:.80}")
    return tuple(map(str, texts))
