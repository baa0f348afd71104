"""Many one-worker peers on this machine. Their calls sleep, so that few CPUs are enough."""

import itertools
import json
import random
import time
from collections.abc import Iterator
from statistics import median

import psutil
from table import Figure, Row, show

from tests.clusters.scratch import scratch_farm
from tests.farm import Element, Farm, wait_for

MIB = 1 << 20
IDLE_S = 20
CHURN_CALLS, KILL_EVERY_S = 640, 2

# It runs each round that a file asks for: so many generations of calls that sleep so long.
ROUNDS = """
import itertools, json, pathlib

def sleep(seconds):
    if seconds:
        time.sleep(seconds)
    return seconds

with swimpool.Pool() as pool:
    while len(set(pool.map(lambda _: time.sleep(0.3) or os.getpid(), range(128)))) < {peers}:
        pass
    note("ready", "rounds")
    for number in itertools.count(1):
        while not is_open(number):
            time.sleep(0.2)
        generations, calls = json.loads(pathlib.Path("round.json").read_text())
        began = time.perf_counter()
        for _ in range(generations):
            assert list(pool.map(sleep, calls)) == calls
        note(time.perf_counter() - began, "rounds")
"""
CHURN = f"""
def f(x):
    time.sleep(1)
    return x * x

with swimpool.Pool() as pool:
    hold("go")
    print(list(pool.map(f, range({CHURN_CALLS}))))
"""


class Crowd:
    def __init__(self, farm: Farm, peers: int) -> None:
        farm.write(ROUNDS.format(peers=peers))
        self._farm = farm
        self._others = farm.start_many(peers)
        self._others.remove(farm.seed())
        self._rounds = itertools.count(1)
        farm.wait_for_notes(1, "rounds")

    def seconds(self, calls: list[float], generations: int = 1) -> float:
        (self._farm.folder / "round.json").write_text(json.dumps([generations, calls]))
        self._farm.open(number := next(self._rounds))
        while len(notes := self._farm.notes("rounds")) <= number:
            assert self._farm.seed().term == 1
            time.sleep(0.5)
        return float(notes[number].what)

    def steady(self, calls: int, call_s: float) -> tuple[float, float]:
        """The efficiency, and what share of a CPU the seed's peer spends on each other peer."""
        peers = [parts(element)[1] for element in (self._farm.seed(), *self._others)]
        before = [cpu_s(peer) for peer in peers]
        wall_s = self.seconds([call_s] * calls)
        seed_s, *others_s = (cpu_s(peer) - was for peer, was in zip(peers, before, strict=True))
        each = (seed_s - median(others_s)) / wall_s / len(others_s)
        return calls * call_s / len(peers) / wall_s, each

    def idle(self) -> Iterator[Figure]:
        families = [parts(element) for element in self._others]
        before = sum(cpu_s(process) for family in families for process in family)
        time.sleep(IDLE_S)
        spent_s = sum(cpu_s(process) for family in families for process in family) - before
        share = spent_s / len(families) / IDLE_S
        yield Row("idle: share of a CPU, with its script and worker", ".2%", most=0.005), share
        for at, (name, most) in enumerate((("waiting script", None), ("peer", 50), ("worker", 18))):
            sizes = [family[at].memory_full_info() for family in families]
            yield Row(f"idle {name}: RSS, MiB", ".1f", most=most), max(s.rss for s in sizes) / MIB
            yield Row(f"idle {name}: PSS, MiB", ".1f"), max(s.pss for s in sizes) / MIB


def parts(element: Element) -> list[psutil.Process]:
    """Its script, peer and worker."""
    script = psutil.Process(element.pid)
    return [script, *script.children(recursive=True)]


def cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def thirty_two(repeats: int) -> Iterator[Figure]:
    with scratch_farm() as farm:
        crowd = Crowd(farm, 32)
        for repeat in range(repeats):
            for calls, call_s, least in ((3200, 0.05, 0.92), (320, 1.0, None)):
                efficiency, each = crowd.steady(calls, call_s)
                what = f"{calls:,} sleeps of {call_s:g} s"
                yield Row(f"{what}: efficiency", ".1%", least), efficiency
                yield Row(f"  the seed's CPU for each other peer, at {call_s:g} s", ".3%"), each
            calls_s = [0.0] * 10_000
            at = random.Random(repeat).randrange(len(calls_s))
            calls_s[at:at] = [2.0] * 16
            row = Row("16 calls of 2 s side by side among 10,000 instant ones, s", most=2.4)
            yield row, crowd.seconds(calls_s)
        yield from crowd.idle()


def sixteen(repeats: int) -> Iterator[Figure]:
    with scratch_farm() as farm:
        crowd = Crowd(farm, 16)
        for _ in range(repeats):
            row = Row("50 generations of 32 sleeps of 0.1 s: efficiency", ".1%", 0.8)
            yield row, 50 * 32 * 0.1 / 16 / crowd.seconds([0.1] * 32, 50)
    for repeat in range(repeats):
        row = Row("1 s calls, a kill every 2 s, 1 in 4 the seed: efficiency", ".1%", 0.85)
        yield row, churn(random.Random(repeat))


def churn(rng: random.Random) -> float:
    """The time that replacements take to start counts against the efficiency."""
    with scratch_farm() as farm:
        farm.write(CHURN)
        farm.start_many(16)
        wait_for(lambda: all(len(parts(each)) == 3 for each in farm.elements), "the workers")
        output = farm.run / "stdout"
        farm.open("go")
        began, kills = time.time(), 0
        while not output.exists():
            time.sleep(0.05)
            if time.time() - began < KILL_EVERY_S * (kills + 1):
                continue
            kills += 1
            *others, seed = sorted((e for e in farm.elements if e.alive), key=lambda e: e.term)
            if not output.exists():
                (rng.choice(others) if kills % 4 else seed).kill()
                farm.start()
        wall_s = time.time() - began
        assert output.read_text() == f"{[x * x for x in range(CHURN_CALLS)]}\n"
    return CHURN_CALLS / 16 / wall_s


def main(repeats: int) -> None:
    show("32 peers", thirty_two(repeats))
    show("16 peers", sixteen(repeats))
