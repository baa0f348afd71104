"""The invariants of `pool.options`: a peer runs only what it has room and time for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from swimpool.sims.workload import Quirk
from swimpool.stealing.ledger.entries import Outcome, Result

if TYPE_CHECKING:
    from swimpool.sims.element import Element
    from swimpool.sims.worker import Worker
    from swimpool.sims.world import World

TIMEOUT_SLACK_S = 1.0  # a peer that polls late, or was stopped briefly, counts that as the call's
PEERS_TO_JUDGE_TIME = 3  # a call is too long only if none of the first so many has time for it


def check_room(element: Element, worker: Worker, call: int) -> None:
    """The worker has just begun the call."""
    room, busy, size = element.room, element.busy_workers, worker.size
    gpus = [gpu for each in busy for gpu in each.order.gpus or ()]
    own_gpus = None if worker.order.gpus is None else len(worker.order.gpus)
    faults = {
        "has too few CPUs": sum(each.size.cpus for each in busy) > room.cpus,
        "has too little memory": sum(each.size.memory_bytes for each in busy) > room.memory_bytes,
        "has too few workers": len(busy) > element.life.workers,
        "has no free GPU": len(set(gpus)) < len(gpus) or any(gpu >= room.gpus for gpu in gpus),
        "has made the wrong worker": (worker.order.threads, own_gpus) != (size.cpus, size.gpus),
    }
    for fault, found in faults.items():
        if found:
            element.world.audit.fail("within its means", f"{element} {fault} for call {call}", call)


def check_verdict(world: World, call: int, result: Result) -> None:
    """Of a call that has timed out, or was found too long."""
    job = world.program.jobs[result.job]
    assert job.needs
    if result.outcome is Outcome.TIMED_OUT:
        hangs = world.program.workload.quirks.get(call) is Quirk.HANGS
        slack_s = TIMEOUT_SLACK_S if world.busy_s or world.audit.silences else 0.0
        just = hangs or world.program.seconds[call] > job.needs.timeout_s - slack_s
    else:
        just = not any(
            element.room.holds(job.size) for element in world.elements[:PEERS_TO_JUDGE_TIME]
        )
    if not just:
        world.audit.fail("just failures", f"call {call} {result.body.decode()}", call)
