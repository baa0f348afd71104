"""What a run asks of its shared disk, and how it fares when that is slow."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from table import Figure, Row, show

from tests.clusters.scratch import scratch_farm
from tests.farm import Element, Farm

SLOW_S, BUSY_LUSTRE_S = 5.0, 30.0
CROWD, WATCH_S = 100, 20.0

GENERATIONS = """
def f(generation, x):
    time.sleep(0.1)
    return bytes([generation, x]) * (1 << 20)

with swimpool.Pool() as pool:
    for generation in range(10):
        for x, data in enumerate(pool.map(f, [generation] * 12, range(12))):
            assert data == bytes([generation, x]) * (1 << 20)
    print("right")
"""
SMALL_RESULTS = """
def f(x):
    time.sleep(1)
    return x

with swimpool.Pool() as pool:
    hold("go")
    print(sum(pool.map(f, range(100_000))))
"""
GIGABYTE = """
with swimpool.Pool() as pool:
    note("began", "script")
    hold("go")
    for data in pool.map(lambda x: os.urandom(1_000_000), range(1000)):
        pass
    note("done", "script")
    hold("end")
"""


def start(farm: Farm, fsync_s: float) -> Element:
    shim = Path(__file__).with_name("slow_disk")
    log = farm.folder / "disk.log"
    return farm.start(PYTHONPATH=shim, BENCH_FSYNC_S=fsync_s, BENCH_DISK_LOG=log)


def generations(fsync_s: float) -> tuple[float, int]:
    """The seconds until every element has left, and the number of takeovers."""
    with scratch_farm() as farm:
        farm.write(GENERATIONS)
        began, peers = time.monotonic(), [start(farm, fsync_s) for _ in range(3)]
        for peer in peers:
            peer.process.wait()
        assert farm.finish(peers) == "right\n"
        return time.monotonic() - began, max(peer.term for peer in peers) - 1


def manners() -> Iterator[Figure]:
    with scratch_farm() as farm:
        farm.write(SMALL_RESULTS)
        for _ in range(CROWD // 4):  # more at a time would starve each other
            for peer in [start(farm, 0.0) for _ in range(4)]:
                peer.joined()
        farm.open("go")
        time.sleep(WATCH_S / 2)
        began = time.time()
        time.sleep(WATCH_S)
        seen = [each.what for each in farm.notes("disk") if 0 <= each.time - began < WATCH_S]
    syncs = sum(what.startswith("fsync") for what in seen)
    yield Row(f"{CROWD} peers on 1 s calls: syncs a second", ".1f", most=5), syncs / WATCH_S
    yield Row("  other metadata operations a second", ".0f", most=50), (len(seen) - syncs) / WATCH_S


def share_read_by_a_new_seed() -> float:
    with scratch_farm() as farm:
        farm.write(GIGABYTE)
        farm.start_many(2)
        farm.open("go")
        farm.wait_for_notes(2, "script")
        farm.wait_until_synced()
        farm.close("go")
        seed = farm.seed()
        (heir,) = (each for each in farm.elements if each is not seed)
        (peer,) = psutil.Process(heir.pid).children()
        before = peer.io_counters().read_chars
        seed.kill()
        farm.wait_for_notes(3, "script")
        return float(peer.io_counters().read_chars - before) / 1e9


def figures(repeats: int) -> Iterator[Figure]:
    for _ in range(repeats):
        waited = (generations(SLOW_S)[0] - generations(0.0)[0]) / SLOW_S
        yield Row("10 generations of 2 MiB results: syncs waited for", ".1f", most=6), waited
        row = Row("share of 1 GB of results that a new seed reads first", ".1%", most=0.05)
        yield row, share_read_by_a_new_seed()
    seconds, takeovers = generations(BUSY_LUSTRE_S)
    yield Row(f"the generations with {BUSY_LUSTRE_S:g} s for each sync: seconds", ".0f"), seconds
    yield Row("  takeovers", ".0f", most=0), takeovers
    yield from manners()


def main(repeats: int) -> None:
    show("the shared disk", figures(repeats))
