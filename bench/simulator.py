"""Prints the figures of docs/simulator.md: `python bench/simulator.py [PART...]`.

The largest runs are the part `simulated` of `make bench`.
"""

import gc
import sys
import time
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from table import Figure, Row, show

from swimpool.sims.cluster.world import World
from swimpool.sims.report.metrics import metrics
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.workload import Workload

CALLS_PER_PEER = 100
SETTLE_S = 20.0


def sweep(scenario: str, peers: int, deaths: str = "mixed") -> dict[str, Any]:
    """100 calls of 5 s for each peer. Under preemption a peer lives for 30 on average."""
    spec = Spec(scenario, 0, peers, CALLS_PER_PEER * peers, deaths=deaths)
    began, began_cpu = time.monotonic(), time.process_time()
    found = metrics(simulate(spec))
    print(spec.command())
    names = (
        "finished lost duplicates deaths false_deaths makespan_s efficiency local_share "
        "seed_steal_share first_call_s violation"
    )
    print("  " + ", ".join(f"{name} {found[name]}" for name in names.split()))
    print(
        f"  took {time.monotonic() - began:.0f} s ({time.process_time() - began_cpu:.0f} s of CPU)"
    )
    assert not found["violation"]
    gc.collect()
    return found


def large_runs() -> Iterator[Figure]:
    few, many = (sweep("calm", peers)["efficiency"] for peers in (48, 3000))
    yield Row("calm: efficiency of 3,000 peers", ".1%", least=few - 0.02), many
    found = sweep("preempt", 1000)
    yield Row("1,000 peers that live 30 calls: efficiency", ".1%", 0.96), found["efficiency"]
    yield Row("  steals from the seed", ".1%", most=0.02), found["seed_steal_share"]


def at_scale() -> None:
    gc.disable()  # it would walk millions of objects, and find little
    show("simulated", large_runs())
    gc.enable()


def idle_world(peers: int, seed: int = 0) -> World:
    """Peers that know each other, and a script that is busy with something else."""
    world = World(Workload(calls=1, think_s=1e9), seed=seed)
    for _ in range(peers):
        world.start()
    world.run_until(
        lambda: all(e.peer and len(e.peer.membership.live) == peers - 1 for e in world.elements),
        step_s=1.0,
    )
    world.run(SETTLE_S)
    return world


def small() -> None:
    sweep("calm", 48)
    sweep("preempt", 48)
    sweep("preempt", 48, deaths="vanish")


def needs() -> None:
    """Calls of several sizes on peers of several sizes, and calls that prefer some hosts."""
    sweep("mixed-sizes", 48)
    sweep("locality", 30)
    sweep("calm", 30)


def membership() -> None:
    """Messages per idle peer, and how soon a peer that vanishes is first suspected."""
    for peers, worlds, deaths_each in ((10, 60, 1), (1000, 1, 60)):
        rates, delays_s = [], []
        for seed in range(worlds):
            world = idle_world(peers, seed)
            before = world.trace.membership_messages
            world.run(SETTLE_S)
            rates.append((world.trace.membership_messages - before) / peers / SETTLE_S)
            victims = world.rng.sample([e for e in world.living if not e.is_seed], deaths_each)
            for victim in victims:
                world.run(0.5 * world.rng.random())
                victim.vanish()
            traces = [victim.trace for victim in victims]
            world.run_until(lambda traces=traces: all(each.suspected_at for each in traces))
            delays_s += [each.suspected_at - each.ended_at for each in traces]
        print(
            f"{peers} idle peers: {fmean(rates):.2f} membership messages per peer and second; "
            f"{len(delays_s)} silent deaths first suspected after {fmean(delays_s):.2f} periods"
        )


def loss() -> None:
    world = idle_world(100)
    world.degrade(loss=0.05)
    world.run(3600.0)
    print(f"100 peers, 5% loss, one hour: {len(world.trace.false_deaths)} false deaths")


PARTS = {
    "small": small,
    "needs": needs,
    "membership": membership,
    "loss": loss,
    "calm-1000": lambda: sweep("calm", 1000),
    "tree-1000": lambda: sweep("tree", 1000),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
    gc.disable()
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
        sys.stdout.flush()
        gc.collect()
