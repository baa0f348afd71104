"""Hosts with no queue, on which a shell starts each element and leaves it running."""

import json
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, TypeVar

from swimpool.launchers import jobscript
from swimpool.launchers.backends.builtin import BuiltIn, native
from swimpool.launchers.backends.hosts import Host
from swimpool.launchers.backends.programs import job_id, run
from swimpool.process import say
from swimpool.store.submissions import JobArray

MAX_CONNECTIONS = 10  # sshd's default MaxStartups, beyond which it drops newcomers
CONNECT_S = 20

T = TypeVar("T")
_Shell = tuple[str, ...]  # a command that runs, on one host, the shell script on its input


class _Direct(BuiltIn):
    """Its id for a job is a JSON list of each host's shell command and its process ids."""

    ignores: ClassVar[tuple[str, ...]] = ("gpus", "queue")
    supervised = False

    def __init__(self) -> None:
        self._alive: dict[str, Counter[_Shell]] = {}  # for each job, as last seen
        self._failures: Counter[_Shell] = Counter()

    def places(self, array: JobArray) -> list[tuple[_Shell, str]]:
        """A shell and an address to bind to, for each element."""
        raise NotImplementedError

    def _peers_on(self, shell: _Shell, starting: int) -> int:
        """How many share that host's CPUs."""
        return starting

    def describe(self, array: JobArray) -> str:
        return "\n".join(
            f"{shlex.join(shell)}  # starts element {', '.join(str(i) for i, _ in elements)}"
            for shell, elements in self._by_host(array).items()
        )

    def submit(self, array: JobArray) -> str:
        hosts = self._by_host(array)

        def start(shell: _Shell) -> list[str]:
            text = _starter(array, hosts[shell], self._peers_on(shell, len(hosts[shell])))
            return job_id(r"swimpool started((?: \d+)+)$", run(shell, text), shell[0]).split()

        started, failed = _on_each(hosts, start)
        self._failures.update(failed.keys())
        complaints = [f"{shell[-2]}: {error}" for shell, error in failed.items()]
        if not started:
            raise OSError("no host started an element.\n" + "\n".join(complaints))
        for complaint in complaints:
            say(f"going on without {complaint}")
        job = json.dumps(list(started.items()))
        self._alive[job] = Counter({shell: len(pids) for shell, pids in started.items()})
        return job

    def accepted(self, array: JobArray, job: str) -> int:
        return sum(len(pids) for _, pids in json.loads(job))

    def state(self, array: JobArray, job: str) -> tuple[int, int]:
        """A host that does not answer counts as lost."""
        pids = {tuple(shell): " ".join(started) for shell, started in json.loads(job)}

        def count(shell: _Shell) -> int:
            check = "kill -0 $p 2>/dev/null && ! grep -qs ') Z ' /proc/$p/stat"
            text = f"for p in {pids[shell]}; do if {check}; then echo swimpool alive; fi; done\n"
            return len(re.findall("swimpool alive", run(shell, text)))

        self._alive[job] = Counter(_on_each(pids, count)[0])
        return 0, self._alive[job].total()

    def cancel(self, array: JobArray, job: str) -> None:
        """Nothing is ever pending."""

    def _by_host(self, array: JobArray) -> dict[_Shell, list[tuple[int, str]]]:
        hosts = defaultdict(list)
        for index, (shell, bind) in enumerate(self.places(array), 1):
            hosts[shell].append((index, bind))
        return hosts


class Ssh(_Direct):
    def __init__(self, hosts: Sequence[Host] = (), most_alive: int = 0) -> None:
        super().__init__()
        self._hosts = hosts
        self._most_alive = most_alive
        self._planned: Counter[_Shell] = Counter()

    def places(self, array: JobArray) -> list[tuple[_Shell, str]]:
        """Hosts fill up in proportion to their repeats. Those that have failed come last."""
        listed: dict[_Shell, list[str]] = defaultdict(list)
        for host in self._hosts:
            listed[ssh_shell(host, native(array))].append(host.bind)

        def fill(load: Counter[_Shell], count: int) -> list[tuple[_Shell, str]]:
            chosen = []
            for _ in range(count):
                shell = min(listed, key=lambda s: (self._failures[s], load[s] / len(listed[s])))
                chosen.append((shell, listed[shell][load[shell] % len(listed[shell])]))
                load[shell] += 1
            return chosen

        self._planned = Counter()
        fill(self._planned, self._most_alive)
        return fill(sum(self._alive.values(), Counter()), array.count)

    def _peers_on(self, shell: _Shell, starting: int) -> int:
        return max(starting, self._planned[shell])


class Here(_Direct):
    """This machine, for peers that must outlive the client that starts them."""

    ignores = ("gpus", "queue", "option")

    def __init__(self, most_alive: int = 0) -> None:
        super().__init__()
        self._most_alive = most_alive

    def places(self, array: JobArray) -> list[tuple[_Shell, str]]:
        return [(("env", "/bin/sh"), "")] * array.count

    def _peers_on(self, shell: _Shell, starting: int) -> int:
        return max(starting, self._most_alive)


class Scyld(_Direct):
    """The options go to beomap, which chooses the nodes."""

    def places(self, array: JobArray) -> list[tuple[_Shell, str]]:
        listing = run(["beomap", "--np", str(array.count), "--no-local", *native(array)])
        found = re.search(r"(?m)^\d+(:\d+)*(?=\s*$)", listing)
        if not found:
            raise OSError(f"beomap chose no compute nodes. It said: {listing.strip() or 'nothing'}")
        return [(("bpsh", node, "/bin/sh"), "") for node in found[0].split(":")[: array.count]]


def ssh_shell(host: Host, options: Sequence[str]) -> _Shell:
    port = ["-p", str(host.port)] if host.port else []
    ours = ["-T", "-oBatchMode=yes", f"-oConnectTimeout={CONNECT_S}"]
    return "ssh", *port, *options, *ours, host.login, "/bin/sh"


def _on_each(
    shells: Iterable[_Shell], action: Callable[[_Shell], T]
) -> tuple[dict[_Shell, T], dict[_Shell, OSError]]:
    results, errors = {}, {}
    pool = ThreadPoolExecutor(MAX_CONNECTIONS)
    try:
        for shell, future in [(shell, pool.submit(action, shell)) for shell in shells]:
            try:
                results[shell] = future.result()
            except OSError as error:
                errors[shell] = error
    finally:
        pool.shutdown(cancel_futures=True)
    return results, errors


def _starter(array: JobArray, elements: list[tuple[int, str]], sharers: int) -> str:
    """The script that starts a host's elements. It holds the job script, for runs by mDNS."""
    text = jobscript.load(array.script)
    needed = jobscript.needed_paths(text)
    if not jobscript.needs_no_folder(text):
        needed.append(os.path.dirname(os.path.dirname(array.script)))  # in the run directory
    end = f"END_{os.urandom(16).hex()}"
    starts = "".join(f"start {index} {shlex.quote(bind)}\n" for index, bind in elements)
    return f"""\
for path in {shlex.join(needed)}; do
    ls "$path" >/dev/null 2>&1 && continue
    echo "$path is not on this host. Each host needs it at the same path." >&2
    exit 1
done
cpus=$(unset OMP_NUM_THREADS; nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
export SWIMPOOL_MAX_WORKERS=$((cpus > {sharers} ? cpus / {sharers} : 1))
pids=
start() {{
$(command -v setsid || echo nohup) /bin/sh -s "$@" >/dev/null 2>&1 <<'{end}' &
{text}{end}
pids="$pids $!"
}}
{starts}echo "swimpool started$pids"
"""
