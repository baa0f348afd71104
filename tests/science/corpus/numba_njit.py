"""Lyapunov exponents of the logistic map, from compiled functions that call each other."""

import numpy as np
from numba import njit

import swimpool

STEPS = 20_000


@njit
def step(r, x):
    return r * x * (1 - x)


@njit(fastmath=False)
def lyapunov(r):
    x, total = 0.3, 0.0
    for _ in range(STEPS):
        x = step(r, x)
        total += np.log(abs(r * (1 - 2 * x)))
    return total / STEPS


rates = np.linspace(3.5, 3.99, 8)
with swimpool.Pool() as pool:
    for r, exponent in zip(rates, pool.map(lyapunov, rates)):
        print(f"{r:.2f} {exponent!r}")
