"""Compound interest with 40 digits, where a stray float is an error."""

from decimal import ROUND_DOWN, Decimal, FloatOperation, getcontext

import swimpool

getcontext().prec = 40
getcontext().rounding = ROUND_DOWN
getcontext().traps[FloatOperation] = True


def growth(rate):
    return (1 + Decimal(rate) / 365) ** 365


with swimpool.Pool() as pool:
    futures = [pool.submit(growth, rate) for rate in ("0.01", "0.02", 0.03, "0.04", "0.05", 0.06)]
    for future in futures:
        print(type(future.exception()).__name__ if future.exception() else future.result())
