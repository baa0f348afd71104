"""The script of the run beside it. Editing a function here would change its fingerprint."""

import os
import time

import swimpool

COUPLING = 3


class Point:
    def __init__(self, x, y):
        self.x = x
        self.y = y


def note(what):
    with open("calls.log", "a") as log:
        log.write(what + "\n")


def energy(size):
    note(f"energy {size}")
    while size > 3 and os.path.exists("hold"):
        time.sleep(0.05)
    return COUPLING * size * size


def locate(tags, scale):
    note("locate")
    return Point(len(tags), scale)


def measure(table):
    note("measure")
    return {"bytes": len(table), "mean": [0.5, None]}


def anneal(temperature):
    note("anneal")
    raise ValueError(f"no equilibrium at T={temperature}")


def draw():
    note("draw")
    return os.urandom(4).hex()


with swimpool.Pool() as pool:
    print("token", pool.once(draw))
    energies = list(pool.map(energy, range(8)))
    print("energies", energies)
    point = pool.submit(locate, {"a", "b"}, scale=1.5).result()
    print("point", point.x, point.y)
    limited = pool.options(timeout="1h", retries=1, memory="2M", version="v1")
    print("table", limited.submit(measure, pool.put(b"ab" * 10_000)).result())
    print("failure", limited.submit(anneal, 40).exception())
    pool.output("energies.csv").write_text("".join(f"{e}\n" for e in energies))
