"""Integrals to 50 digits."""

from mpmath import exp, inf, mp, mpf, pi, quad, sqrt

import swimpool

mp.dps = 50
mp.pretty = True


def moment(n):
    return quad(lambda x: x**n * exp(-(x**2)), [0, inf]) / sqrt(pi) + mp.zeta(n + mpf(1) / 3)


with swimpool.Pool() as pool:
    print(list(pool.map(moment, range(6))))
