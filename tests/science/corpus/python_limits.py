"""Deep recursion and very long integers, which both need a limit raised."""

import sys
from functools import cache

import swimpool

sys.setrecursionlimit(20_000)
sys.set_int_max_str_digits(0)


@cache
def derangements(n):
    return 1 if n == 0 else n * derangements(n - 1) + (-1) ** n


def digit_sum(n):
    return sum(map(int, str(derangements(n))))


with swimpool.Pool() as pool:
    print("check", digit_sum(10))
    print(list(pool.map(digit_sum, range(1800, 2400, 100))))
