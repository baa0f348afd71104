"""One system's figures on two workers, as lines of JSON. Every result is checked.

python bench/trial.py SYSTEM [map] [submit] [trip] [efficiency] [smallest] [large]
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from systems import WORKERS, Function, System, started, wake_workers

NO_OPS = 1_000_000
SUBMITS = 20_000
ROUND_TRIPS = 300
SHORT_CALL_S = 1e-4
LARGE_RESULTS, LARGE_BYTES = 200, 8 << 20
BATCHES = (512, 4096, 32768)
BATCH_S = (0.01, 0.1)  # of work in a hand-made batch of calls that take time
LADDER_US = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
# One by one, these systems would need many minutes for the full counts. Their rates are flat.
FEWER = {"processes": 20_000, "ray": 5000, "dask": 2000}

Figures = Iterator[tuple[str, float]]


def no_op(x: int) -> int:
    return x


def spin(seconds: float, x: int) -> int:
    """Takes at least so much CPU time. Whatever it overshoots counts as overhead."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return x


def large(x: int) -> bytes:
    return bytes([x]) * LARGE_BYTES


class Trial:
    def __init__(self, name: str, system: System) -> None:
        self._system = system
        self._name = name
        self._tuned = name in FEWER  # swimpool never is

    def map(self) -> Figures:
        calls = FEWER.get(self._name, NO_OPS)
        yield "map", calls / self._seconds(no_op, calls, 1)
        if self._tuned:
            batches = BATCHES[-1:] if self._name == "dask" else BATCHES  # a bag takes a minute
            yield "map, best", NO_OPS / min(self._seconds(no_op, NO_OPS, each) for each in batches)

    def submit(self) -> Figures:
        calls = FEWER["dask"] if self._name == "dask" else SUBMITS
        began = time.perf_counter()
        results = self._system.submit_each(no_op, calls)
        yield "submit", calls / (time.perf_counter() - began)
        assert results == list(range(calls))

    def trip(self) -> Figures:
        times = []
        for _ in range(ROUND_TRIPS):
            began = time.perf_counter()
            assert self._system.submit_each(no_op, 1) == [0]
            times.append(time.perf_counter() - began)
        yield "trip", statistics.median(times)

    def efficiency(self) -> Figures:
        yield "efficiency", self._efficiency(SHORT_CALL_S, 4.0, tuned=False)
        if self._tuned:
            yield "efficiency, best", self._efficiency(SHORT_CALL_S, 4.0, tuned=True)

    def smallest(self) -> Figures:
        yield "smallest", self._smallest_call_s(tuned=False)
        if self._tuned:
            yield "smallest, best", self._smallest_call_s(tuned=True)

    def large(self) -> Figures:
        began, count = time.perf_counter(), 0
        for x, data in enumerate(self._system.map(large, LARGE_RESULTS, 1)):
            count += len(data) == LARGE_BYTES and data[0] == data[-1] == x
        yield "large", LARGE_RESULTS * LARGE_BYTES / (time.perf_counter() - began)
        assert count == LARGE_RESULTS

    def _seconds(self, function: Function, calls: int, batch: int) -> float:
        began = time.perf_counter()
        results = list(self._system.map(function, calls, batch))
        elapsed = time.perf_counter() - began
        assert results == list(range(calls))
        return elapsed

    def _efficiency(self, call_s: float, work_s: float, *, tuned: bool) -> float:
        calls = round(work_s / call_s)
        if self._name == "dask":
            calls = min(calls, 40_000)
        if self._tuned and not tuned:
            calls = min(calls, FEWER[self._name] // 4)
        batches = [max(2, round(each / call_s)) for each in BATCH_S] if tuned else [1]
        wall_s = min(self._seconds(partial(spin, call_s), calls, batch) for batch in batches)
        return calls * call_s / WORKERS / wall_s

    def _smallest_call_s(self, *, tuned: bool) -> float:
        first_us = 50 if self._tuned and not tuned else 0
        ladder_us = [step for step in LADDER_US if step >= first_us]
        return half_efficiency_s(partial(self._efficiency, work_s=1.0, tuned=tuned), ladder_us)


def half_efficiency_s(efficiency_at: Callable[[float], float], ladder_us: Iterable[int]) -> float:
    """Where the efficiency passes 50%, interpolated between two steps of the ladder."""
    below = None
    for call_s in (step * 1e-6 for step in ladder_us):
        efficiency = efficiency_at(call_s)
        if efficiency >= 0.5:
            if below is None:
                return call_s
            share = (0.5 - below[1]) / (efficiency - below[1])
            return float(below[0] * (call_s / below[0]) ** share)
        below = call_s, efficiency
    return math.inf


def main(name: str, *measures: str) -> None:
    with started(name) as system:
        assert system.submit_each(no_op, 1) == [0]
        print(json.dumps(["first", time.time()]), flush=True)
        wake_workers(system)
        trial = Trial(name, system)
        for measure in measures:
            for figure in getattr(trial, measure)():
                print(json.dumps(figure), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
