"""The same roots at rising precision, to see which digits hold."""

import mpmath

import swimpool


def root(k):
    return mpmath.findroot(lambda x: mpmath.cos(x) - k * x, 0.5)


with swimpool.Pool() as pool:
    for digits in (20, 40, 15, 80):
        with mpmath.workdps(digits):
            print(digits, *pool.map(root, [1, 2, 3]))
