"""Trees of calls, and a stencil of calls that take futures: on two workers, and on 16 peers."""

import itertools
import sys
from collections.abc import Iterator, Sequence

from speed import Turn, figures_from, rows
from systems import NAMES
from table import Figure, Row, show

from tests.clusters.scratch import scratch_farm

FIGURES = {
    "cold": ("the first binary tree of 127 no-ops, which starts workers, calls/s", 1, ",.0f"),
    "binary": ("further such trees, by submit, calls/s", 1, ",.0f"),
    "wide": ("trees of 111 no-ops, ten to a parent, by map, calls/s", 1, ",.0f"),
    "stencil": ("smallest call of a stencil with 50% efficiency, ms", 1e3, ".2f"),
}
TARGETS = (
    *((tree, "private", None, 2000, None) for tree in ("binary", "wide")),
    *((tree, "shared", "ray", 10, None) for tree in ("cold", "binary", "wide")),
    *(
        ("stencil", own, other, None, 1)
        for own in ("private", "shared")
        for other in ("ray", "dask")
    ),
)
PEERS, LEAVES, LEAF_S = 16, (2400, 9600), 0.1

# Each parent deals its leaves out at random among two to six children.
UNBALANCED = f"""
import itertools, random

def leaves(count, seed):
    if count == 1:
        time.sleep({LEAF_S})
        return 1
    rng = random.Random(seed)
    cuts = sorted(rng.sample(range(1, count), min(count - 1, rng.randint(1, 5))))
    shares = [stop - start for start, stop in itertools.pairwise([0, *cuts, count])]
    return sum(pool.map(leaves, shares, [rng.random() for _ in shares]))

with swimpool.Pool() as pool:
    while len(set(pool.map(lambda _: time.sleep(0.3) or os.getpid(), range(64)))) < {PEERS}:
        pass
    began = time.perf_counter()
    count, seed = int(os.environ["LEAVES"]), int(os.environ["TREE"])
    assert pool.submit(leaves, count, seed).result() == count
    print(time.perf_counter() - began)
"""


def unbalanced(repeats: int) -> Iterator[Figure]:
    for count, repeat in itertools.product(LEAVES, range(repeats)):
        with scratch_farm() as farm:
            farm.write(UNBALANCED)
            farm.start_many(PEERS, LEAVES=count, TREE=repeat)
            farm.elements[0].process.wait()
            what = f"an unbalanced tree of {count:,} sleeps of {LEAF_S:g} s: efficiency"
            yield Row(what, ".1%", 0.85), count * LEAF_S / PEERS / float(farm.finish(farm.elements))


def main(systems: Sequence[str], repeats: int) -> None:
    turns: list[Turn] = [{} for _ in range(repeats)]
    for number, turn in enumerate(turns, 1):
        for system in (each for each in systems if each != "processes"):
            print(f"turn {number} of {repeats}: {NAMES[system]}", file=sys.stderr)
            turn[system] = figures_from("graph_trial.py", system)
    for figure, (title, *unit) in FIGURES.items():
        targets = [target[1:] for target in TARGETS if target[0] == figure]
        show(title, (row for turn in turns for row in rows(figure, turn, targets, *unit)))
    show(f"{PEERS} peers", unbalanced(repeats))
