"""Fits a damped oscillation to noisy samples by differential evolution. It needs SciPy.

Each generation is one `map`. The search is seeded, so a new seed asks for the same points again.
"""

import numpy as np
from scipy.optimize import differential_evolution

import swimpool

BOUNDS = {"amplitude": (0, 10), "damping": (0, 2), "frequency": (1, 20)}
TIMES = np.linspace(0, 10, 2000)


def signal(amplitude: float, damping: float, frequency: float) -> np.ndarray:
    return amplitude * np.exp(-damping * TIMES) * np.cos(frequency * TIMES)


SAMPLES = signal(2.5, 0.3, 7.0) + np.random.default_rng(0).normal(0, 0.02, TIMES.size)


def misfit(parameters: np.ndarray) -> float:
    return float(np.mean((signal(*parameters) - SAMPLES) ** 2))


with swimpool.Pool() as pool:
    best = differential_evolution(
        misfit, list(BOUNDS.values()), workers=pool.map, updating="deferred", seed=1
    )

for name, value in zip(BOUNDS, best.x, strict=True):
    print(f"{name} = {value:.2f}")
