"""Global fits of a growth curve, where an overflow marks a hopeless candidate."""

import numpy as np
from scipy import optimize

import swimpool

np.seterr(over="raise")

times = np.linspace(0, 10, 20)
counts = 2 * np.exp(0.3 * times)


def misfit(parameters, weight):
    size, rate = parameters
    try:
        return weight * np.log1p(np.sum((size * np.exp(rate * times) - counts) ** 2))
    except FloatingPointError:
        return 1000.0


bounds = [(0.1, 5), (-1, 60)]
with swimpool.Pool() as pool:
    *_, surface = optimize.brute(
        misfit, bounds, args=(0.5,), Ns=4, full_output=True, finish=None, workers=pool.map
    )
    best = optimize.differential_evolution(
        misfit, bounds, args=(0.5,), rng=1, maxiter=6, updating="deferred", workers=pool.map
    )
print(surface, best.x, best.fun, best.nfev, sep="\n")
