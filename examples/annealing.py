"""Short tours through 40 cities, by simulated annealing that survives the loss of its element.

`python annealing.py --check` tests on a small case that a resumed search gives the same tour.
"""

import math
import random
import sys

import swimpool

CITIES = [(math.cos(2 * math.pi * n / 40), math.sin(2 * math.pi * n / 40)) for n in range(40)]


def length(tour: list[tuple[float, float]]) -> float:
    return sum(map(math.dist, tour, tour[1:] + tour[:1]))


def anneal(seed: int, steps: int = 60_000) -> float:
    rng = random.Random(seed)
    tour, rng, step = swimpool.restore() or (rng.sample(CITIES, len(CITIES)), rng, 0)
    while step < steps:
        temperature = 0.5 * 0.002 ** (step / steps)
        low, high = sorted(rng.sample(range(len(tour)), 2))
        trial = tour[:low] + tour[low : high + 1][::-1] + tour[high + 1 :]
        if length(trial) - length(tour) < temperature * rng.expovariate(1):
            tour = trial
        step += 1
        swimpool.checkpoint((tour, rng, step))  # all that the loop changes
    return length(tour)


if "--check" in sys.argv:
    swimpool.check_resume(anneal, 0, steps=500)
    print("a resumed search gives the same result")
else:
    with swimpool.Pool() as pool:
        print(f"the shortest tour is {min(pool.map(anneal, range(4))):.4f} long")
