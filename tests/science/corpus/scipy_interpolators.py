"""Integrals over tabulated data. One that does not converge is reported, and not trusted."""

import warnings

import numpy as np
from scipy import integrate, interpolate

import swimpool

warnings.simplefilter("error", integrate.IntegrationWarning)

knots = np.linspace(0, 1, 11)
opacity = interpolate.CubicSpline(knots, np.exp(-knots))
density = interpolate.interp1d(knots, 1 + knots**2, kind="quadratic")
source = interpolate.RegularGridInterpolator((knots, knots), np.add.outer(knots, knots))


def depth(frequency):
    def integrand(s):
        return opacity(s) * density(s) * source((s, 0.5)) * np.cos(frequency * s)

    try:
        return integrate.quad(integrand, 0, 1, limit=8)[0]
    except integrate.IntegrationWarning:
        return "no convergence"


with swimpool.Pool() as pool:
    print(*pool.map(depth, [1, 2000, 3, 5, 3000, 8]), sep="\n")
