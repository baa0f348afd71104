"""One system's figures for calls that depend on calls, as lines of JSON. Every result is checked.

python bench/graph_trial.py SYSTEM
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from systems import WORKERS, Dask, Ray, System, started, wake_workers
from trial import half_efficiency_s, spin

TREE_S = 6.0  # trees are repeated for so long, after one that starts the workers
STENCIL_S = 1.5
STENCIL_US = (1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)


def by_submit(pool: Any, fanout: int, depth: int) -> int:
    if not depth:
        return 1
    children = [pool.submit(by_submit, pool, fanout, depth - 1) for _ in range(fanout)]
    return 1 + sum(child.result() for child in children)


def by_map(pool: Any, fanout: int, depth: int) -> int:
    return 1 + sum(pool.map(partial(by_map, pool, fanout), [depth - 1] * fanout)) if depth else 1


def in_dask(fanout: int, depth: int) -> int:
    if not depth:
        return 1
    from distributed import worker_client

    with worker_client() as client:
        children = client.map(partial(in_dask, fanout), [depth - 1] * fanout, pure=False)
        return int(1 + sum(client.gather(children)))


def tree_of(system: System, recursion: Callable[..., int]) -> Callable[[int, int], int]:
    if isinstance(system, Ray):
        ray = system.ray

        @ray.remote  # type: ignore[untyped-decorator]
        def in_ray(fanout: int, depth: int) -> int:
            children = [in_ray.remote(fanout, depth - 1) for _ in range(fanout * bool(depth))]
            return int(1 + sum(ray.get(children)))

        return lambda *shape: ray.get(in_ray.remote(*shape))
    if isinstance(system, Dask):
        return lambda *shape: system.client.submit(in_dask, *shape, pure=False).result()
    return lambda *shape: system.pool.submit(recursion, system.pool, *shape).result()


def calls_per_s(tree: Callable[[int, int], int], fanout: int, depth: int) -> tuple[float, float]:
    """Of the first tree, and of those that follow."""
    size, ends = sum(fanout**level for level in range(depth + 1)), [time.perf_counter()]
    while len(ends) < 3 or ends[-1] < ends[1] + TREE_S:
        assert tree(fanout, depth) == size
        ends.append(time.perf_counter())
    return size / (ends[1] - ends[0]), size * (len(ends) - 2) / (ends[-1] - ends[1])


def cell(call_s: float, *neighbours: int) -> int:
    return spin(call_s, min(neighbours) + 1)


def stencil_efficiency(system: System, call_s: float) -> float:
    """As in Task Bench: a column for each worker, and each call needs its three neighbours."""
    submit: Callable[..., Any]
    if isinstance(system, Ray):
        submit, value_of = system.ray.remote(cell).remote, system.ray.get
    else:
        pool = system.client if isinstance(system, Dask) else system.pool
        options = {"pure": False} if isinstance(system, Dask) else {}
        submit, value_of = partial(pool.submit, cell, **options), lambda future: future.result()
    steps, row = min(500, round(STENCIL_S / call_s)), [0] * WORKERS
    began = time.perf_counter()
    for _ in range(steps):
        row = [submit(call_s, *row[max(0, at - 1) : at + 2]) for at in range(WORKERS)]
    assert list(map(value_of, row)) == [steps] * WORKERS
    return steps * call_s / (time.perf_counter() - began)


def main(name: str) -> None:
    with started(name) as system:
        wake_workers(system)
        stencil = half_efficiency_s(partial(stencil_efficiency, system), STENCIL_US)
        cold, binary = calls_per_s(tree_of(system, by_submit), 2, 6)
        _, wide = calls_per_s(tree_of(system, by_map), 10, 2)
        figures = {"stencil": stencil, "cold": cold, "binary": binary, "wide": wide}
        for figure in figures.items():
            print(json.dumps(figure), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
