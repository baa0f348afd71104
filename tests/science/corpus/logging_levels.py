"""Calls log their progress, in the script's format and at the script's levels."""

import logging

import swimpool

logging.basicConfig(level=logging.INFO, format="%(levelname)s [%(name)s] %(message)s")
logging.getLogger("collatz.steps").setLevel(logging.ERROR)
log = logging.getLogger("collatz")


def steps(start):
    n, count = start, 0
    while n != 1:
        logging.getLogger("collatz.steps").warning("at %d", n)
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    log.info("%d took %d steps", start, count)
    log.debug("this is not shown")
    return count


with swimpool.Pool() as pool:
    log.info("starting")
    print(list(pool.map(steps, range(5, 11))))
