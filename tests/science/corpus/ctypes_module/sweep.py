"""Heat in a rod, by a C function that a local module loads, sets up and declares."""

import numpy as np

from heat import diffuse
import swimpool


def centre(steps):
    rod = np.zeros(21)
    rod[10] = 1
    diffuse(rod, len(rod), steps)
    return rod[10]


with swimpool.Pool() as pool:
    print(*pool.map(centre, [1, 2, 5, 10, 20, 50]), sep="\n")
