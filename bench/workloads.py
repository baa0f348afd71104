"""A sweep and an adaptive search, whose calls each take a second on a slow CPU of their own.

A call computes in steps, and waits out the rest of each step. So a machine with few CPUs can stand
in for a cluster. Every step is counted in a file, to tell how many were done in vain.
"""

import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

STEPS, STEP_S = 10, 0.1
STEPS_FILE = "BENCH_STEPS"  # the variable that names it. Without it, nothing is paced.
POPULATION, GENERATIONS = 12, 20
CALLS = POPULATION * GENERATIONS  # of each workload
SPINS = 12  # along each side
DAYS, DAY_STEPS = 10, 1500  # in each step of a call

Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


def steps() -> Iterator[int]:
    path = os.environ.get(STEPS_FILE)
    for step in range(STEPS):
        ends_at = time.monotonic() + STEP_S
        yield step
        if path:
            time.sleep(max(0.0, ends_at - time.monotonic()))
            with open(path, "ab") as file:
                file.write(b".")


def magnetisation(temperature: float) -> float:
    """Of the two-dimensional Ising model, by a Metropolis walk."""
    rng, spins, total = random.Random(temperature), [[1] * SPINS for _ in range(SPINS)], 0
    for _ in steps():
        for _ in range(50 * SPINS**2):
            i, j = rng.randrange(SPINS), rng.randrange(SPINS)
            around = spins[i - 1][j] + spins[i + 1 - SPINS][j]
            around += spins[i][j - 1] + spins[i][j + 1 - SPINS]
            if rng.random() < math.exp(-2 * spins[i][j] * around / temperature):
                spins[i][j] *= -1
        total += abs(sum(map(sum, spins)))
    return total / (STEPS * SPINS**2)


def sweep(map_: Map) -> list[float]:
    return map_(magnetisation, [1.5 + 1.5 * at / CALLS for at in range(CALLS)])


def misfit(rates: tuple[float, float]) -> float:
    """Of an SIR epidemic with these rates of infection and recovery, to one with 0.3 and 0.1."""
    models = (rates, (0.3, 0.1))
    states, error = [(0.999, 0.001)] * 2, 0.0
    for _ in steps():
        for at, (infection, recovery) in enumerate(models):
            well, ill = states[at]
            for _ in range(DAYS * DAY_STEPS):
                caught = infection * well * ill / DAY_STEPS
                well, ill = well - caught, ill + caught - recovery * ill / DAY_STEPS
            states[at] = well, ill
        error += (states[0][1] - states[1][1]) ** 2
    return error


def search(map_: Map) -> list[float]:
    """Differential evolution. Each generation waits for the one before."""
    rng = random.Random(0)
    points = [(rng.random(), rng.random() / 2) for _ in range(POPULATION)]
    best = list(zip(map_(misfit, points), points, strict=True))
    for _ in range(GENERATIONS - 1):
        trios = ([point for _, point in rng.sample(best, 3)] for _ in best)
        points = [(_mutant(*(p[0] for p in t)), _mutant(*(p[1] for p in t))) for t in trios]
        best = list(map(min, best, zip(map_(misfit, points), points, strict=True)))
    return list(min(best)[1])


def _mutant(base: float, one: float, other: float) -> float:
    return min(1.0, abs(base + 0.6 * (one - other)))


WORKLOADS = {"sweep": sweep, "search": search}
