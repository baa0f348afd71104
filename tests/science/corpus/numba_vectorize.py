"""The peak of a smoothed spectral line, with a ufunc and a generalised ufunc."""

import swimpool

import numba
import numpy as np


@numba.vectorize(["float64(float64, float64)"])
def lorentzian(x, width):
    return width / (np.pi * (x * x + width * width))


@numba.njit
def blend(old, new):
    return 0.8 * old + 0.2 * new


@numba.guvectorize(["void(float64[:], float64[:])"], "(n)->(n)")
def smooth(values, out):
    out[0] = values[0]
    for i in range(1, len(values)):
        out[i] = blend(out[i - 1], values[i])


grid = np.linspace(-5, 5, 201)


def peak(width):
    return smooth(lorentzian(grid, width)).max()


with swimpool.Pool() as pool:
    print(*pool.map(peak, [0.1, 0.2, 0.5, 1.0, 2.0, 5.0]), sep="\n")
