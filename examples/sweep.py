"""Magnetisation of the two-dimensional Ising model against temperature, as CSV.

python sweep.py                                 # on this machine's cores
sbatch --array=1-32 --wrap 'exec python sweep.py'  # on a cluster
"""

import math
import random

import swimpool

SIZE = 16
SWEEPS = 1200
TEMPERATURES = [round(1.5 + 0.05 * step, 2) for step in range(32)]


def magnetisation(temperature: float) -> float:
    """The mean of |m| over a Metropolis walk that starts with all spins up."""
    rng = random.Random(temperature)
    spins = [[1] * SIZE for _ in range(SIZE)]
    flip_chance = {cost: math.exp(-cost / temperature) for cost in range(-8, 9, 4)}
    total = 0
    for _ in range(SWEEPS):
        for _ in range(SIZE * SIZE):
            i, j = rng.randrange(SIZE), rng.randrange(SIZE)
            around = spins[i - 1][j] + spins[(i + 1) % SIZE][j]
            around += spins[i][j - 1] + spins[i][(j + 1) % SIZE]
            if rng.random() < flip_chance[2 * spins[i][j] * around]:
                spins[i][j] *= -1
        total += abs(sum(map(sum, spins)))
    return total / (SWEEPS * SIZE * SIZE)


with swimpool.Pool() as pool:
    print("temperature,magnetisation")
    for temperature, m in zip(TEMPERATURES, pool.map(magnetisation, TEMPERATURES), strict=True):
        print(f"{temperature:.2f},{m:.4f}")
