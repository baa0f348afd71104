"""How time and memory grow with the work, on two workers."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterator

import psutil
from systems import NAMES, start_script
from table import Figure, Row, show

from tests.clusters.scratch import scratch_farm
from tests.farm import Farm

MILLION = 1_000_000
LARGE_BYTES = 8 << 20
FLAT = 1.5  # the most by which a peak may grow for ten times the work

SCRIPT = f"""
def no_op(x):
    return x

def large(x):
    return x.to_bytes(4) * {LARGE_BYTES // 4}

system, kind, calls = sys.argv[1], sys.argv[2], int(sys.argv[3])
with swimpool.Pool(2 if system == "private" else 1, progress=False) as pool:
    while len(set(pool.map(lambda _: time.sleep(0.2) or os.getpid(), [os.urandom(8)] * 4))) < 2:
        pass
    began, right = time.perf_counter(), 0
    if kind == "large":
        for x, data in enumerate(pool.map(large, range(calls))):
            right += len(data) == {LARGE_BYTES} and data[-4:] == x.to_bytes(4)
    else:
        buffersize = 100_000 if kind == "buffered" else None
        for x, y in enumerate(pool.map(no_op, range(calls), buffersize=buffersize)):
            right += x == y
    print(time.perf_counter() - began)
    assert right == calls
"""


def sweep(farm: Farm, system: str, *arguments: object) -> tuple[float, Counter[str]]:
    """The seconds that the map took, and the highest RSS of any script and of any peer."""
    copies = start_script(farm, farm.write(SCRIPT), system, *arguments)
    peaks: Counter[str] = Counter()
    while alive := [copy for copy in copies if copy.alive]:
        with contextlib.suppress(psutil.Error):
            for script in (psutil.Process(copy.pid) for copy in alive):
                peaks |= Counter(script=script.memory_info().rss)
                for peer in script.children():
                    peaks |= Counter(peer=peer.memory_info().rss)
        time.sleep(0.05)
    if any(copy.process.returncode for copy in copies):
        sys.exit("".join(copy.err for copy in copies))
    return float("".join(copy.out for copy in copies)), peaks


def fresh(system: str, kind: str, calls: int) -> tuple[float, Counter[str]]:
    with scratch_farm() as farm:
        return sweep(farm, system, kind, calls)


def figures(system: str) -> Iterator[Figure]:
    with scratch_farm() as farm:
        million_s, _ = sweep(farm, system, "plain", MILLION)
        if system == "shared":
            again_s, _ = sweep(farm, system, "plain", MILLION, "as a new launch")
            yield Row("replaying 1M no-ops / computing them, time", most=2), again_s / million_s
    yield Row("10M no-ops / 1M, time", most=12), fresh(system, "plain", 10 * MILLION)[0] / million_s
    for kind, calls, what in (
        ("buffered", MILLION, "10M no-ops, buffersize=100,000"),
        ("large", 50, "4.2 GB of 8 MiB results"),
    ):
        (_, tenth), (_, whole) = fresh(system, kind, calls), fresh(system, kind, 10 * calls)
        for part in ("script", "peer"):
            yield Row(f"{what}: {part}'s peak, MiB", ".0f"), whole[part] / (1 << 20)
            row = Row(f"  / its peak for a tenth ({kind}, {part})", most=FLAT)
            yield row, whole[part] / tenth[part]


def main(repeats: int) -> None:
    for system in ("private", "shared"):
        show(f"growth: {NAMES[system]}", (f for _ in range(repeats) for f in figures(system)))
