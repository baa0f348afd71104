"""`swimpool sh` beside xargs, GNU parallel and HyperQueue, on commands that do nothing."""

import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from table import Figure, Row, show

from tests.clusters.scratch import scratch_farm

COMMANDS, WORKERS = 3000, 2
OURS = "swimpool sh"
HYPERQUEUE = f"""
import os, socket
socket.sethostname("localhost")  # it looks its host up
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(server_dir=os.getcwd(), worker_config=WorkerConfig(cores={WORKERS})) as cluster:
    client, job = cluster.client(), Job()
    for command in open("list"):
        job.program(["bash", "-c", command], stdout=None, stderr=None)
    client.wait_for_jobs([client.submit(job)])
"""
# Each gives every line of the file to a bash of its own.
PROGRAMS = {
    OURS: [Path(sys.executable).with_name("swimpool"), "sh", "-j", WORKERS, "list"],
    "xargs": ["xargs", "-P", WORKERS, "-a", "list", "-d", r"\n", "-n", 1, "bash", "-c"],
    "GNU parallel": ["parallel", "--plain", "-j", WORKERS, "-a", "list"],
    "HyperQueue": ["unshare", "--uts", sys.executable, "-c", HYPERQUEUE],
}
LEAST = {"xargs": 0.9, "GNU parallel": 1.0, "HyperQueue": 1.0}


def rate(name: str) -> float:
    """With its start and its end."""
    with scratch_farm() as farm:
        (farm.folder / "list").write_text("".join(f"true {n}\n" for n in range(COMMANDS)))
        began = time.monotonic()
        program = farm.spawn(*PROGRAMS[name], PARALLEL_SHELL="bash", HOME=farm.folder)
        assert program.process.wait() == 0, program.err
        return COMMANDS / (time.monotonic() - began)


def figures(names: list[str], repeats: int) -> Iterator[Figure]:
    for _ in range(repeats):
        rates = {name: rate(name) for name in names}
        yield from ((Row(name, ",.0f"), found) for name, found in rates.items())
        for name in names[1:]:
            yield Row(f"{OURS} / {name}", least=LEAST[name]), rates[OURS] / rates[name]


def main(repeats: int, *, rivals: bool) -> None:
    names = [name for name in PROGRAMS if rivals or name != "HyperQueue"]
    if not shutil.which("parallel"):
        print("GNU parallel is not installed, and is left out.", file=sys.stderr)
        names.remove("GNU parallel")
    show("shell commands that do nothing, a second", figures(names, repeats))
