"""Square roots to 40 digits, in more calls than joblib hands out at first."""

from decimal import Decimal, getcontext

from joblib import Parallel, delayed, parallel_config

import swimpool

getcontext().prec = 40


def root(n):
    return Decimal(n).sqrt()


with swimpool.Pool() as pool, parallel_config(backend=pool.joblib()):
    print(*Parallel(n_jobs=2)(delayed(root)(n) for n in range(2, 14)), sep="\n")
