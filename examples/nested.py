"""How deep a well must be to bind each of four levels by 0.5: bisections inside bisections.

The outer one tries depths. For each depth, an inner one finds a level's energy, and each of its
steps is a call too. The well is -depth / cosh(x)², whose level n lies at -(s - n)² / 2, where
depth = s (s + 1) / 2. So it has reached an energy of -1/2 at a depth of (n + 1) (n + 2) / 2.
"""

import math
from collections.abc import Callable
from functools import partial

import swimpool

STEP = 0.01
PARTS = 3  # points that are tried at once


def has_level_below(level: int, depth: float, energy: float) -> bool:
    """Integrates the Schrödinger equation from x = -10 to 10, and counts the solution's zeros."""
    before, psi, zeros = 0.0, STEP, 0
    for i in range(1, round(20 / STEP)):
        potential = -depth / math.cosh(i * STEP - 10) ** 2
        before, psi = psi, 2 * psi - before + 2 * STEP**2 * (potential - energy) * psi
        zeros += (before < 0) != (psi < 0)
    return zeros > level


def bisect(is_above: Callable[[float], bool], low: float, high: float) -> float:
    """Plain code, whether it runs in the script or in a call."""
    while high - low > 0.002:
        step = (high - low) / (PARTS + 1)
        points = [low + step * (i + 1) for i in range(PARTS)]
        low += step * list(pool.map(is_above, points)).count(False)
        high = low + step
    return (low + high) / 2


def is_deep_enough(level: int, depth: float) -> bool:
    return bisect(partial(has_level_below, level, depth), -2, 0) < -0.5


def depth_for(level: int) -> float:
    return bisect(partial(is_deep_enough, level), 0, 12)


with swimpool.Pool() as pool:
    for level, depth in enumerate(pool.map(depth_for, range(4))):
        print(f"level {level} is bound by 0.5 at a depth of {depth:.1f}")
