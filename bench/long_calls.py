"""What checkpoints cost a call, in a run with a directory and in the simulator."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from table import Figure, Row, show

from swimpool.sims.report.metrics import metrics
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import Spec

SCRIPT = """
import json, pickle, time, numpy, swimpool

def not_due(steps=500_000):
    swimpool.restore()
    began = time.perf_counter()
    for step in range(steps):
        swimpool.checkpoint(step)
    return (time.perf_counter() - began) / steps

def large():
    state = swimpool.restore(numpy.ones(500_000_000 // 8))
    began = time.perf_counter()
    pickle.dumps(state, 5)
    pickle_s, stall_s, until = time.perf_counter() - began, 0.0, time.perf_counter() + 3
    while (began := time.perf_counter()) < until:  # the longest step, also while it is written
        swimpool.checkpoint(state)
        time.sleep(0.001)
        stall_s = max(stall_s, time.perf_counter() - began)
    return pickle_s, stall_s

with swimpool.Pool(1) as pool:
    print(json.dumps([pool.submit(not_due).result(), *pool.submit(large).result()]))
"""
NOT_DUE = Row("a checkpoint that is not due, µs", most=1.0)
STALL = Row("the stall for a state of 500 MB, s")
STALL_RATIO = Row("that over the time of pickle.dumps", most=1.5)
LEFT = Row("files of states that are left after the run", "g", most=0)
WASTE = Row("simulated waste; calls of 2 M, saves of M/3600, %", ".1f", most=3.5)
GIVEN_UP = Row("calls given up there", "g", most=0)


def real() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "sweep.py"), "w") as file:
            file.write(SCRIPT)
        environment = {**os.environ, "SWIMPOOL_RUN": "run"}
        done = subprocess.run(
            [sys.executable, "sweep.py"],
            cwd=folder,
            env=environment,
            capture_output=True,
            check=True,
        )
        left = sum(len(files) for *_, files in os.walk(f"{folder}/run/_swimpool/calls"))
    not_due_s, pickle_s, stall_s = json.loads(done.stdout)
    yield from ((NOT_DUE, 1e6 * not_due_s), (STALL, stall_s), (STALL_RATIO, stall_s / pickle_s))
    yield LEFT, left


def simulated(seed: int) -> Iterator[Figure]:
    """Every death is a SIGKILL. M is a tenth of an hour, so the run has to learn it."""
    spec = Spec("preempt", seed, 8, 32, 1, 720.0, 0.0, lifetime=360.0, deaths="kill", save_time=0.1)
    found = metrics(simulate(spec))
    yield from ((WASTE, 100 * found["waste"]), (GIVEN_UP, found["given_up"]))


def main(repeats: int) -> None:
    show("Long calls", (each for turn in range(repeats) for each in (*real(), *simulated(turn))))
