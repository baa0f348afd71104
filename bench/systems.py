"""The systems under test, each on two workers, behind one interface.

`batch` is how many calls the caller packs into one task by hand. 1 is each system's default.
"""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from tests.farm import Element, Farm

WORKERS = 2
LOOPBACK = "127.0.0.1"
NAMES = {
    "processes": "ProcessPoolExecutor",
    "ray": "Ray",
    "dask": "Dask",
    "private": "swimpool, private",
    "shared": "swimpool, shared",
}

Function = Callable[[int], Any]


class System(Protocol):
    def map(self, function: Function, calls: int, batch: int) -> Iterable[Any]: ...

    def submit_each(self, function: Function, calls: int) -> list[Any]: ...


class Standard:
    def __init__(self, pool: Executor) -> None:
        self.pool = pool

    def map(self, function: Function, calls: int, batch: int) -> Iterable[Any]:
        return self.pool.map(function, range(calls), chunksize=batch)

    def submit_each(self, function: Function, calls: int) -> list[Any]:
        futures = [self.pool.submit(function, x) for x in range(calls)]
        return [future.result() for future in futures]


class Ray:
    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._remote: dict[tuple[Function, bool], Any] = {}

    def map(self, function: Function, calls: int, batch: int) -> Iterable[Any]:
        if batch == 1:
            task = self._task(function, batched=False)
            references = [task.remote(x) for x in range(calls)][::-1]
            return (self.ray.get(references.pop()) for _ in range(calls))
        task = self._task(function, batched=True)
        parts = [task.remote(part) for part in _batches(calls, batch)]
        return itertools.chain.from_iterable(self.ray.get(parts))

    def submit_each(self, function: Function, calls: int) -> list[Any]:
        task = self._task(function, batched=False)
        return list(self.ray.get([task.remote(x) for x in range(calls)]))

    def _task(self, function: Function, *, batched: bool) -> Any:
        if (function, batched) not in self._remote:
            # Ray takes only plain functions.
            plain = (lambda xs: list(map(function, xs))) if batched else (lambda x: function(x))
            self._remote[function, batched] = self.ray.remote(plain)
        return self._remote[function, batched]


class Dask:
    def __init__(self, client: Any) -> None:
        self.client = client

    def map(self, function: Function, calls: int, batch: int) -> Iterable[Any]:
        if batch == 1:
            futures = self.client.map(function, range(calls), pure=False)[::-1]
            return (futures.pop().result() for _ in range(calls))
        import dask.bag

        bag = dask.bag.from_sequence(range(calls), partition_size=batch)
        return list(bag.map(function).compute())

    def submit_each(self, function: Function, calls: int) -> list[Any]:
        futures = [self.client.submit(function, x, pure=False) for x in range(calls)]
        return list(self.client.gather(futures))


def _batches(calls: int, batch: int) -> list[range]:
    return [range(calls)[start : start + batch] for start in range(0, calls, batch)]


def start_script(farm: "Farm", script: Path, name: str, *arguments: object) -> list["Element"]:
    """Starts a script that uses this system: once, or as each peer of a shared run."""
    command = (sys.executable, script, name, *arguments)
    if name == "shared":
        return [farm.spawn(*command, SWIMPOOL_RUN=farm.run) for _ in range(WORKERS)]
    return [farm.spawn(*command, **offline(farm))]


def offline(farm: "Farm") -> dict[str, object]:
    """The variables of a system's processes, with which Ray does not look for a cloud."""
    if not (config := farm.folder / "ray_bootstrap_config.yaml").exists():
        config.write_text("provider: {type: local}\n")
    folders = {"HOME": farm.folder, "RAY_TMPDIR": farm.folder, "PYTHONPATH": Path(__file__).parent}
    return {**folders, "RAY_USAGE_STATS_ENABLED": 0, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}


@contextlib.contextmanager
def started(name: str, *, nodes: bool = False) -> Iterator[System]:
    """With `nodes`, each of Ray's workers has a node of its own."""
    if name == "processes":
        with ProcessPoolExecutor(WORKERS) as pool:
            yield Standard(pool)
    elif name == "ray":
        import ray

        if nodes:
            from ray.cluster_utils import Cluster

            cluster = Cluster()
            for cpus in (0, *[1] * WORKERS):
                cluster.add_node(num_cpus=cpus, include_dashboard=False, node_ip_address=LOOPBACK)
            ray.init(cluster.address, _node_ip_address=LOOPBACK)
        else:
            ray.init("local", num_cpus=WORKERS, include_dashboard=False, _node_ip_address=LOOPBACK)
        yield Ray(ray)
        ray.shutdown()
    elif name == "dask":
        from distributed import Client, LocalCluster

        settings = {"host": LOOPBACK, "dashboard_address": None, "threads_per_worker": 1}
        with LocalCluster(n_workers=WORKERS, **settings) as cluster, Client(cluster) as client:
            yield Dask(client)
    else:
        import swimpool

        with swimpool.Pool(WORKERS if name == "private" else 1, progress=False) as pool:
            yield Standard(pool)


def wake_workers(system: System) -> None:
    while len(set(system.map(_pid, 2 * WORKERS, 1))) < WORKERS:
        pass


def _pid(_: int) -> int:
    time.sleep(0.2)
    return os.getpid()
