"""Random walks, with the compiled code in a local module and cached on disk."""

import swimpool
from kernels import Average, walk

walk(0, 1)  # compile it once, so that the workers find it in the cache


def mean_square(steps):
    average = Average()
    for seed in range(20):
        average.add(walk(seed, steps) ** 2)
    return average.total / average.count


with swimpool.Pool() as pool:
    print(*pool.map(mean_square, [10, 20, 50, 100, 200, 500]), sep="\n")
