"""Speed beside a hand-chunked ProcessPoolExecutor, on two workers. swimpool gets no tuning.

Every result is checked. The systems take turns, so that a noisy machine treats them alike.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import swimpool

WORKERS = 2
NO_OPS = 1_000_000
SHORT_CALLS = 40_000
SHORT_CALL_S = 1e-4
CHUNK_SIZES = (64, 512, 4096, 32768)  # ProcessPoolExecutor is credited with its best


def no_op(x: int) -> int:
    return x


def spin(x: int) -> int:
    """Takes SHORT_CALL_S of this process's CPU time."""
    until = time.process_time() + SHORT_CALL_S
    while time.process_time() < until:
        pass
    return x


def seconds(pool: Executor, function: Callable[[int], int], calls: int, chunksize: int) -> float:
    began = time.perf_counter()
    results = list(pool.map(function, range(calls), chunksize=chunksize))
    elapsed = time.perf_counter() - began
    assert results == list(range(calls))
    return elapsed


def measure(pool: Executor, chunk_sizes: tuple[int, ...] = (1,)) -> tuple[float, float]:
    """No-op calls per second, and the share of the workers' time that goes into short calls."""
    list(pool.map(time.sleep, [0.3] * 2 * WORKERS))  # every worker is up
    rate = NO_OPS / min(map(partial(seconds, pool, no_op, NO_OPS), chunk_sizes))
    short_s = min(seconds(pool, spin, SHORT_CALLS, size) for size in chunk_sizes[:2])
    return rate, SHORT_CALLS * SHORT_CALL_S / WORKERS / short_s


def process_pool() -> tuple[float, float]:
    with ProcessPoolExecutor(WORKERS) as pool:
        return measure(pool, CHUNK_SIZES)


def private() -> tuple[float, float]:
    with swimpool.Pool(WORKERS, run=False, progress=False) as pool:
        return measure(pool)


def shared() -> tuple[float, float]:
    """Separate one-worker peers, with TLS between them and the ledger synced."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--peer-of", os.path.join(folder, "run")]
        peers = [
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
            for _ in range(WORKERS)
        ]
        rate, efficiency = "".join(peer.communicate()[0] for peer in peers).split()
    return float(rate), float(efficiency)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-of", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer_of:
        with swimpool.Pool(1, run=arguments.peer_of, bind="127.0.0.1") as pool:
            while len(set(pool.map(lambda _: time.sleep(0.2) or os.getpid(), "abcd"))) < WORKERS:
                pass
            print(*measure(pool))
        return
    systems = {
        "ProcessPoolExecutor, best chunksize": process_pool,
        "swimpool, private": private,
        "swimpool, shared": shared,
    }
    rounds = [[system() for system in systems.values()] for _ in range(arguments.repeats)]
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs; median (least to most)")
    print(f"{'':36}{'million no-ops/s':24}{'ratio':24}efficiency on 0.1 ms calls")
    for at, name in enumerate(systems):
        rates = spread([figures[at][0] / 1e6 for figures in rounds], ".2f")
        ratios = spread([figures[at][0] / figures[0][0] for figures in rounds], ".2f")
        print(f"{name:36}{rates:24}{ratios:24}{spread([f[at][1] for f in rounds], '.0%')}")


if __name__ == "__main__":
    main()
