"""The script of the run beside it. Editing a function here would change its fingerprint."""

import sys

from joblib import Parallel, delayed, parallel_config

import swimpool


def power(base, exponent):
    with open("calls.log", "a") as log:
        log.write(f"power {base}\n")
    return base**exponent


count = int(sys.argv[1])
with swimpool.Pool() as pool, parallel_config(backend=pool.joblib()):
    print(Parallel()(delayed(power)(base, exponent=3) for base in range(count)))
