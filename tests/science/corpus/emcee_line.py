"""Samples the posterior of a straight line. A scatter that is not positive is ruled out."""

import emcee
import numpy as np

import swimpool

np.seterr(invalid="raise")
np.random.seed(42)

x = np.sort(10 * np.random.rand(20))
y = 2 * x + 1 + 0.5 * np.random.randn(20)


def log_probability(theta, x, y):
    slope, offset, scatter = theta
    try:
        return -np.sum((y - slope * x - offset) ** 2 / (2 * scatter**2) + np.log(scatter))
    except FloatingPointError:
        return -np.inf


start = [2, 1, 0] + np.random.rand(8, 3) ** 3
with swimpool.Pool() as pool:
    backend = emcee.backends.HDFBackend("chain.h5")
    backend.reset(8, 3)
    sampler = emcee.EnsembleSampler(8, 3, log_probability, args=(x, y), pool=pool, backend=backend)
    sampler.run_mcmc(start, 20)
    print(sampler.get_chain().shape, sampler.get_chain(flat=True).mean(axis=0))
    print(sampler.acceptance_fraction)
