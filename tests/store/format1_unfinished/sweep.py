"""The script of the run beside it. Editing a function here would change its fingerprint."""

import decimal
import logging
import os
import time

import lattice
import numpy

import swimpool

logging.basicConfig(level=logging.INFO)


def note(what):
    with open("calls.log", "a") as log:
        log.write(what + "\n")


def energy(size):
    note(f"energy {size}")
    while size > 5 and os.path.exists("hold"):
        time.sleep(0.05)
    return 3 * size * size


def root(size):
    note(f"root {size}")
    return decimal.Decimal(size).sqrt()


def volume(size):
    note(f"volume {size}")
    return lattice.sites(size)


with swimpool.Pool() as pool:
    logging.info("starting")
    print("energy", numpy.sum(list(pool.map(energy, range(2)))))
    decimal.getcontext().prec = 40
    for sizes in ([2, 3], [5, 6, 7]):
        maps = {function: pool.map(function, sizes) for function in (energy, root, volume)}
        for function, results in maps.items():
            print(function.__name__, *results)
