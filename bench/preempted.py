"""One element of an array, for each system. Element 0 has the script, unless all of them do.

python bench/preempted.py SYSTEM WORKLOAD ELEMENT PORT
"""

import contextlib
import json
import os
import re
import secrets
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from systems import LOOPBACK
from workloads import WORKLOADS, Map

BIN = Path(sys.executable).parent
# A lost node is noticed in about a second, and not in the default half minute.
RAY_HEALTH = {
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 300,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 3,
}
JUGFILE = """
import jug, preempted, workloads

def map_(function, xs):
    tasks = [jug.Task(function, x) for x in xs]
    jug.barrier()
    return jug.value(tasks)

preempted.give(workloads.WORKLOADS[{!r}](map_))
"""


def give(answer: object) -> None:
    (draft := Path(f"answer.{os.getpid()}")).write_text(json.dumps(answer))
    draft.replace("answer")


@contextlib.contextmanager
def swimpool_map(element: int, port: int) -> Iterator[Map]:
    import swimpool

    with swimpool.Pool(1, run="run", progress=False) as pool:
        yield lambda function, xs: list(pool.map(function, xs))


@contextlib.contextmanager
def dask_map(element: int, port: int) -> Iterator[Map]:
    os.environ["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "1000"
    if element:
        options = "--nthreads=1", "--no-nanny", "--no-dashboard", f"--host={LOOPBACK}"
        os.execl(BIN / "dask", "dask", "worker", f"{LOOPBACK}:{port}", *options)
    from distributed import Client, LocalCluster, as_completed

    def map_(function: Callable[[Any], Any], xs: Sequence[Any]) -> list[Any]:
        """Each result is fetched and let go at once, or else it would be lost with its worker."""
        places = {future: at for at, future in enumerate(client.map(function, xs, pure=False))}
        values = {}
        for future, value in as_completed(places, with_results=True):
            values[places.pop(future)] = value
        return [values[at] for at in range(len(xs))]

    settings = {"host": LOOPBACK, "dashboard_address": None, "threads_per_worker": 1}
    cluster = LocalCluster(n_workers=1, scheduler_port=port, **settings)
    with cluster, Client(cluster) as client:
        yield map_


@contextlib.contextmanager
def ray_map(element: int, port: int) -> Iterator[Map]:
    """`ray start` will not join a node to a head that is confined to loopback, so this does it."""
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = {"num_cpus": 1, "node_ip_address": LOOPBACK, "object_store_memory": 100 << 20}
    settings |= dict.fromkeys(("min_worker_port", "max_worker_port"), 0)
    settings |= {"dashboard_agent_listen_port": 0, "include_dashboard": False}
    while element:
        # Nodes that start together on one host would choose the same names.
        stem = Path.cwd() / secrets.token_hex(4)
        sockets = {
            "raylet_socket_name": f"{stem}.raylet",
            "plasma_store_socket_name": f"{stem}.store",
        }
        try:
            node = Node(RayParams(gcs_address=f"{LOOPBACK}:{port}", **sockets, **settings))
        except Exception:  # it gives up if the head takes long to come
            traceback.print_exc()
            continue
        node.all_processes["raylet"][0].process.wait()
    Node(RayParams(gcs_server_port=port, _system_config=RAY_HEALTH, **settings), head=True)

    def map_(function: Callable[[Any], Any], xs: Sequence[Any]) -> list[Any]:
        task = ray.remote(max_retries=-1)(lambda x: function(x))
        return list(ray.get([task.remote(x) for x in xs]))

    ray.init(f"{LOOPBACK}:{port}", _node_ip_address=LOOPBACK)
    yield map_


def run_jug(workload: str) -> None:
    """It first removes the locks of dead elements, and no others, as only one host allows."""
    import psutil

    for lock in Path("jugdata/locks").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if (pid := re.match(r"PID (\d+)", lock.read_text())) and not psutil.pid_exists(
                int(pid[1])
            ):
                lock.unlink()
    (jugfile := Path(f"jug{os.getpid()}.py")).write_text(JUGFILE.format(workload))
    options = "--jugdir=jugdata", "--wait-cycle-time=0.1", "--nr-wait-cycles=100000", "--will-cite"
    os.execl(BIN / "jug", "jug", "execute", jugfile, *options)


def with_cache(map_: Map) -> Map:
    """What a careful user adds: each call stores its result, and a restart skips those stored."""

    def cached_map(function: Callable[[Any], Any], xs: Sequence[Any]) -> list[Any]:
        def compute(x: Any) -> Any:
            (draft := folder / f"draft{os.getpid()}").write_text(json.dumps(value := function(x)))
            draft.replace(folder / repr(x))
            return value

        (folder := Path("cache").resolve()).mkdir(exist_ok=True)
        found = {x: json.loads(p.read_text()) for x in xs if (p := folder / repr(x)).exists()}
        missing = [x for x in xs if x not in found]
        found.update(zip(missing, map_(compute, missing), strict=True))
        return [found[x] for x in xs]

    return cached_map


def main(system: str, workload: str, element: str, port: str) -> None:
    name, _, cache = system.partition("+")
    if name == "jug":
        run_jug(workload)
    maps = {"swimpool": swimpool_map, "dask": dask_map, "ray": ray_map}
    with maps[name](int(element), int(port)) as map_:
        give(WORKLOADS[workload](with_cache(map_) if cache else map_))


if __name__ == "__main__":
    main(*sys.argv[1:])
