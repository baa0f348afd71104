"""What each way of moving work buys in the simulator: `python bench/ablation.py --help`.

Each workload runs as it is, and then on the same seeds with a mechanism switched off. A mechanism
earns its place if it buys two points of efficiency somewhere.
"""

import argparse
import gc
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import fmean, stdev
from unittest.mock import patch

from swimpool.sims.cluster.world import World
from swimpool.sims.invariants.check import Violation
from swimpool.sims.report.metrics import measure
from swimpool.sims.scenarios.build import build
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.workload import Workload
from swimpool.stealing.balancing import thief
from swimpool.stealing.balancing.thief import Thief
from swimpool.stealing.execution.chunking import Chunker
from swimpool.stealing.execution.dispatch import Dispatcher
from swimpool.stealing.resources import Capacity, Size
from swimpool.stealing.seed.log import DirectoryLog
from swimpool.stealing.seed.placement import Placement
from swimpool.stealing.settings import STEALING

TOKEN_BYTES = 4  # a simulated call's result
WITHIN_S = 3600.0
GIB = 1 << 30

Figures = dict[str, float]
Patch = tuple[object, str, object]  # an owner, one of its names, and the stand-in


def nothing(*_: object) -> None:
    pass


def retry_without_seed(self, capacity, seed, now, retry=Thief._retry):
    retry(self, capacity, None, now)


def grant_whole(self, orphan, able, now):
    me = self._out.me
    self._grant(orphan, me if me in able else self._rng.choice(able), now)


def never_copy(self, base, now):
    self.deadline = math.inf


def spare_when_idle(self, now, dispatch=Dispatcher.dispatch):
    spare = dispatch(self, now)
    return None if self.looks_ahead else spare


SWITCHES: dict[str, list[Patch]] = {
    "last-victim": [(Thief, "_last_victim", property(nothing, nothing))],
    "lifelines": [(thief, "lifelines", lambda *_: [])],
    "hints": [
        (STEALING, "prompt_hints", 0),
        (STEALING, "hint_wait_s", 0.0),
        (Thief, "_retry", retry_without_seed),
    ],
    "small-run": [(STEALING, "small_run_peers", 0)],
    "dealing": [(Placement, "_deal", grant_whole)],
    "bulky": [(Chunker, "portion", lambda *_: 0)],
    "heirs-copies": [(DirectoryLog, "_copy", never_copy)],
    "look-ahead": [(Dispatcher, "dispatch", spare_when_idle)],
}


def scenario(name: str, each: float, peers: int, seed: int, **options) -> World:
    """With so many calls for `each` peer."""
    return build(Spec(name, seed, peers, round(each * peers), **options)).world


def started(
    workload: Workload, peers: int, seed: int, capacities: Sequence[Capacity] = ()
) -> World:
    world = World(workload, seed=seed)
    world.capacities = tuple(capacities)
    for _ in range(peers):
        world.start()
    return world


def search(
    each: int, call_s: float, generations: int, peers: int, seed: int, cpus: Sequence[int] = (1,)
) -> World:
    """Each generation has so many calls for `each` worker."""
    calls = round(each * peers * fmean(cpus)) * generations
    workload = Workload(calls, call_s, 0.2, generations, think_s=0.01)
    return started(workload, peers, seed, [Capacity(count, 0, GIB) for count in cpus])


def rare_gpus(one_in: int, call_s: float, peers: int, seed: int) -> World:
    """One peer in so many has the GPU that each call needs. The others count as idle."""
    capacities = [Capacity(1, 0, GIB)] * (one_in - 1) + [Capacity(1, 1, GIB)]
    workload = Workload(10 * 2 * (peers // one_in), call_s, 0.2, 10, sizes=(Size(1, 1),))
    return started(workload, peers, seed, capacities)


def few_can_load(peers: int, seed: int) -> World:
    """One peer in eight can load the function, so 12.5% is the best efficiency."""
    world = started(Workload(10 * 2 * (peers // 8), 1.0, 0.2, 10), peers, seed)
    for number, element in enumerate(world.elements):
        element.can_load = number % 8 == 7
    return world


def no_seed(cpus: Sequence[int], peers: int, seed: int) -> World:
    """The seed dies, and for 30 s the run directory hangs, so that nobody can follow it."""
    capacities = [Capacity(count, 0, GIB) for count in cpus]
    world = started(Workload(round(18 * peers * fmean(cpus)), 2.0, 0.5), peers, seed, capacities)
    world.run(3.0)
    for element in world.living:
        element.hang_disk()
        world.clock.after(30.0, element.mend_disk)
    world.seed.kill()
    return world


def slow_disk(latency_s: float, peers: int, seed: int) -> World:
    world = scenario("seed-killer", 60, peers, seed, call_time=1.0)
    world.directory.latency_s = latency_s
    return world


def hung_disk(share: float, peers: int, seed: int) -> World:
    """After 30 s in which the seed cannot write, it is killed with a `share` of the others."""
    world = scenario("calm", 60, peers, seed, call_time=1.0)
    world.run(10.0)
    world.seed.hang_disk(lease=False)
    world.run(30.0)
    others = [element for element in world.living if not element.is_seed]
    for element in (world.seed, *world.rng.sample(others, round(share * len(others)))):
        element.kill()
    return world


def large_results(peers: int, seed: int) -> World:
    """Only the chunker takes them for large: they cost no time to send, store or read."""
    return started(Workload(100 * peers, 0.05, 0.2, think_s=1.0), peers, seed)


WORKLOADS: dict[str, Callable[[int, int], World]] = {
    "calm": partial(scenario, "calm", 20, call_time=1.0),
    "preempt": partial(scenario, "preempt", 20, call_time=1.0),
    "preempt-kill": partial(scenario, "preempt", 20, call_time=1.0, deaths="kill"),
    "staggered": partial(scenario, "staggered", 20, call_time=1.0),
    "uneven": partial(scenario, "calm", 20, call_time=0.5, spread=1.0),
    "brief": partial(scenario, "calm", 40, call_time=0.1),
    "brief-uneven": partial(scenario, "calm", 30, call_time=0.1, spread=1.0),
    "generations": partial(search, 2, 0.1, 20),
    "short-generations": partial(search, 2, 0.02, 40),
    "quick-generations": partial(search, 40, 0.002, 15),
    "brief-generations": partial(search, 12, 0.1, 5),
    "brief-unequal": partial(search, 5, 0.2, 5, cpus=(1, 1, 1, 8)),
    "quick": partial(scenario, "calm", 500, call_time=0.002),
    "one-each": partial(search, 1, 2.0, 4),
    "mixed-sizes": partial(scenario, "mixed-sizes", 20, call_time=1.0),
    "rare-gpus": partial(rare_gpus, 8, 1.0),
    "rare-gpus-brief": partial(rare_gpus, 8, 0.1),
    "half-gpus-brief": partial(rare_gpus, 2, 0.1),
    "few-can-load": few_can_load,
    "locality": partial(scenario, "locality", 20, call_time=1.0),
    "locality-brief": partial(scenario, "locality", 30, call_time=0.1),
    "no-seed": partial(no_seed, (1,)),
    "no-seed-unequal": partial(no_seed, (1, 1, 1, 8)),
    "slow-disk": partial(slow_disk, 0.5),
    "hung-disk": partial(hung_disk, 0.0),
    "hung-disk-half-die": partial(hung_disk, 0.5),
    "large-results": large_results,
}
# With these, a token counts as 2 MiB.
LARGE: list[Patch] = [
    (STEALING, "bulky_bytes", 1),
    (STEALING, "bulky_bytes_per_s", 0),
    (STEALING, "portion_bytes", 4 * TOKEN_BYTES),
]


@contextmanager
def patched(patches: Sequence[Patch]) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, stand_in in patches:
            create = isinstance(stand_in, property)  # it replaces an attribute of instances
            stack.enter_context(patch.object(owner, name, stand_in, create=create))
        yield


def early_results(world: World) -> int:
    """The most that the script has had before their turn."""
    arrived, turn, most = set(), 0, 0
    for _, _, calls in world.trace.deliveries:
        arrived.update(calls)
        while turn in arrived:
            turn += 1
        most = max(most, len(arrived) - turn)
    return most


def trial(workload: str, off: Sequence[str], peers: int, seed: int, lag_s: float) -> Figures:
    patches = [each for name in off for each in SWITCHES[name]]
    with patched(patches + LARGE * (workload == "large-results")):
        world = WORKLOADS[workload](peers, seed)
        world.busy_s = lag_s
        world.finish(WITHIN_S)
    found, trace = measure(world), world.trace
    assert found["finished"]
    assert not found["lost"]
    return {
        "efficiency": 100 * found["efficiency"],
        "from the seed %": 100 * (found["seed_steal_share"] or 0),
        "messages/call": (trace.messages - trace.membership_messages) / found["calls"],
        "run again": found["duplicates"],
        "early": early_results(world),
    }


def compare(workload: str, switches: Sequence[str], peers: int, seeds: int, lag_s: float) -> None:
    print(f"{workload}, {peers} peers, {seeds} seeds, lag {lag_s:g} s")
    whole: list[float] = []
    for switch in ("", *switches):
        off, began, trials = switch.split("+") if switch else (), time.process_time(), []
        try:
            for seed in range(seeds):
                trials.append(trial(workload, off, peers, seed, lag_s))
                gc.collect()
        except Violation as violation:
            if not switch:
                raise
            print(f"  {switch:28} seed {seed}: {violation}", flush=True)
            continue
        points = [each.pop("efficiency") for each in trials]
        whole = whole or points
        changes = [a - b for a, b in zip(points, whole, strict=True)]
        error = stdev(changes) / math.sqrt(seeds) if seeds > 1 else math.nan
        rest = ", ".join(f"{name} {fmean(each[name] for each in trials):.1f}" for name in trials[0])
        print(
            f"  {switch or 'all on':28} {fmean(points):5.2f}% {fmean(changes):+6.2f} ±{error:.2f} "
            f"{rest} ({time.process_time() - began:.0f} s of CPU)",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--off", nargs="+", default=list(SWITCHES), help=f"{', '.join(SWITCHES)}; a+b is both"
    )
    parser.add_argument("--peers", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--lag", type=float, default=0.0, help="seconds until a peer sees an event")
    options = parser.parse_args()
    if unknown := {name for each in options.off for name in each.split("+")} - set(SWITCHES):
        parser.error(f"There is no switch {unknown.pop()!r}. Choose from {', '.join(SWITCHES)}.")
    gc.disable()
    for workload in options.workloads:
        compare(workload, options.off, options.peers, options.seeds, options.lag)


if __name__ == "__main__":
    main()
