"""Tail probabilities under frozen distributions and one of our own."""

import numpy as np
from scipy import special, stats

import swimpool

special.seterr(singular="raise")


class parabolic_gen(stats.rv_continuous):
    def _pdf(self, x):
        return 6 * x * (1 - x)


parabolic = parabolic_gen(a=0, b=1, name="parabolic")
prior = stats.gamma(2, scale=0.5)
density = stats.gaussian_kde([0.1, 0.4, 0.5, 0.9])


def summarise(x, seed):
    sample = prior.rvs(50, random_state=np.random.default_rng(seed))
    try:
        normalisation = special.gammaln(x)
    except special.SpecialFunctionError:
        normalisation = "singular"
    return prior.sf(x), parabolic.sf(x), density(x)[0], sample.mean(), normalisation


with swimpool.Pool() as pool:
    for row in pool.map(summarise, np.linspace(0, 1, 6), np.random.SeedSequence(7).spawn(6)):
        print(*row)
