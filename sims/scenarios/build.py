"""Turns a `Spec` into a world, with its elements and faults planned."""

import math
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import TypeVar

from swimpool.sims.cluster.world import World
from swimpool.sims.scenarios.batch_scheduler import Array
from swimpool.sims.scenarios.faults import Faults
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.workload import MAX_JOB_CALLS, CallFault, Workload
from swimpool.stealing.resources import Capacity, Needs, Size

DEFAULT_PEERS = 16
DEFAULT_CALLS_PER_WORKER = 20
DEFAULT_CALL_S = 5.0
DEFAULT_SPREAD = 0.2
LIFETIME_CALLS = 30
SLURMS_WARNING_S = 30.0
CHAOS_PEERS = (3, 50)
CHAOS_CALL_FAULTS = [f for f in CallFault if f not in (CallFault.HANGS, CallFault.UNLOADABLE)]
GIB = 1 << 30
CAPACITIES = (
    Capacity(8, 2, 32 * GIB),
    Capacity(1, 0, 2 * GIB),
    Capacity(4, 0, 8 * GIB),
    Capacity(2, 1, 16 * GIB),
)
SIZES = (Size(), Size(8), Size(), Size(1, 1), Size(2, 0, 6 * GIB), Size(), Size(2, 2, 20 * GIB))

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Scenario:
    world: World
    faults: Faults
    faults_for_s: float  # then the liveness phase begins


def build(spec: Spec) -> Scenario:
    return _chaos(spec) if spec.scenario == "chaos" else _named(spec)


def _or(given: T | None, default: T) -> T:
    return default if given is None else given


def _array(world: World, spec: Spec, peers: int) -> Array:
    array = Array(world, min(peers, _or(spec.throttle, peers)))
    array.lifetime_s = _or(spec.lifetime, math.inf)
    array.time_limit_s = _or(spec.time_limit, math.inf)
    array.deaths = spec.deaths
    if spec.save_time:
        array.warning_s = SLURMS_WARNING_S
    return array


def _named(spec: Spec) -> Scenario:
    peers, workers = _or(spec.peers, DEFAULT_PEERS), _or(spec.workers, 1)
    if spec.scenario == "throttled":
        spec = replace(spec, throttle=_or(spec.throttle, max(1, peers // 4)))
    workload = Workload(
        _or(spec.calls, DEFAULT_CALLS_PER_WORKER * peers * workers),
        _or(spec.call_time, DEFAULT_CALL_S),
        _or(spec.spread, DEFAULT_SPREAD),
        _or(spec.generations, 1),
        save_s=spec.save_time,
    )
    if spec.scenario == "mixed-sizes":
        workload = replace(workload, sizes=SIZES, job_calls=max(1, workload.calls // 28))
    elif spec.scenario == "locality":
        workload = replace(workload, data_hosts=peers)
    elif spec.scenario == "tree":
        workload = replace(workload, calls=1, descendants=workload.calls - 1)
    elif spec.scenario == "pipeline":
        workload = replace(workload, stage_calls=peers * workers, generations=1)
    elif spec.scenario == "bad-inputs":
        raising = dict.fromkeys(range(2 * workload.calls // 3, workload.calls), CallFault.RAISES)
        workload = replace(workload, call_faults={**raising, 0: CallFault.UNLOADABLE})
    world = World(workload, seed=spec.seed, directory=_or(spec.directory, True), workers=workers)
    world.capacities = CAPACITIES if workload.sizes else ()
    array = _array(world, spec, peers)
    faults = Faults(world, array)
    call_s = workload.call_s
    rounds = max(
        len(world.program.seconds) / (array.size * workers), len(world.program.generations)
    )
    ideal_s = max(rounds * call_s, 1.0)
    faults.outage_s = max(20.0, ideal_s / 5)
    start_over_s = 0.0
    match spec.scenario:
        case "staggered":
            start_over_s = ideal_s / 2
        case "throttled" | "walltime":
            array.time_limit_s = _or(spec.time_limit, max(ideal_s / 3, 4 * call_s, 5.0))
        case "preempt":
            array.lifetime_s = _or(spec.lifetime, max(LIFETIME_CALLS * call_s, 5.0))
        case "suspend":
            every_s = 4 * faults.outage_s / array.size
            faults.repeat(every_s, lambda: faults.strike(faults.suspend, 1 / array.size))
        case "seed-killer":
            faults.repeat(max(ideal_s / 5, 10.0), lambda: faults.strike(array.preempt, 1.0))
        case "mass-kill":
            array.replaces = False
            faults.later(ideal_s / 2, faults.mass_kill)
        case "partition" | "one-way":
            one_way = spec.scenario == "one-way"
            faults.later(ideal_s / 4, lambda: faults.partition(one_way=one_way))
            faults.repeat(3 * faults.outage_s, lambda: faults.partition(one_way=one_way))
        case "sick-host":
            array.hosts[peers // 3 :] = [array.hosts[-1]] * (array.size - peers // 3)
            world.failing_s = 0.001
            world.sicken(array.hosts[-1])
        case "lossy":
            world.degrade(loss=0.1)
        case "no-udp":
            world.degrade(udp=False)
        case "stale-fs":
            world.degrade(stale_s=60.0)
            array.lifetime_s = _or(spec.lifetime, max(LIFETIME_CALLS * call_s, 60.0))
            faults.repeat(3 * faults.outage_s, lambda: faults.strike(faults.hang_disk, 0.5))
    array.launch(start_over_s)
    return Scenario(world, faults, 20 * ideal_s + 600)


def _between(rng: Random, low: float, high: float) -> float:
    """A log-uniform draw."""
    return low * math.pow(high / low, rng.random())


def _chaos(spec: Spec) -> Scenario:
    rng = Random(f"chaos {spec.seed}")
    # Small worlds show more bugs for their cost, so they are the most common.
    draws = [_between(rng, CHAOS_PEERS[0], CHAOS_PEERS[1] + 1) for _ in range(2)]
    peers = _or(spec.peers, int(min(draws)))
    workers = _or(spec.workers, rng.choice((1, 1, 2, 3)))
    faults_for_s = _between(rng, 4, 40)
    workload = _chaotic_workload(spec, rng, peers * workers, faults_for_s)
    directory = _or(spec.directory, rng.random() < 0.6)
    workload = _with_chaotic_needs(workload, rng, peers, directory)
    sickness = Random(f"ills {spec.seed}")
    workload = _with_bad_inputs(workload, sickness)
    workload = replace(workload, regroups=Random(f"regroup {spec.seed}").random() < 0.3)
    saving = Random(f"saves {spec.seed}")
    workload = _with_checkpoints(workload, spec, saving, faults_for_s)
    workload = _with_trees_or_stages(workload, Random(f"trees {spec.seed}"))
    world = World(workload, seed=spec.seed, directory=directory, workers=workers)
    world.capacities = CAPACITIES if workload.sizes else ()
    world.replicas = rng.choice((1, 2, 3, 3, 3))
    world.worker_start_s = _between(rng, 0.02, 1)
    world.network.jitter_s = _between(rng, 0.0002, 0.03)
    world.directory.latency_s = _between(rng, 0.0005, 0.1)
    array = _array(world, spec, peers)
    if workload.save_s:
        world.grace_s, array.warning_s = (_between(saving, 0.2, 30) for _ in range(2))
    array.hosts = array.hosts[: rng.choice((peers, peers, peers // 2 + 1, 2))]
    array.replaces = rng.random() < 0.7
    array.requeue_s = _between(rng, 0.05, 8)
    array.unable_share = rng.choice((0.0,) * 9 + (0.3,))
    array.edited_share = rng.choice((0.0,) * 7 + (0.6,)) * directory
    duration_s = workload.needs.size.duration_s
    if spec.time_limit is None and (rng.random() < 0.15 or duration_s):
        array.time_limit_s = _between(rng, 3, 20) + 2 * duration_s
    if spec.lifetime is None and rng.random() < 0.4:
        array.lifetime_s = _between(rng, 4, 60)
    faults = Faults(world, array)
    faults.outage_s = _between(rng, 0.5, 20)
    seed_share = rng.choice((0.1, 0.5, 0.9))
    _plan_deaths(rng, array, faults, faults_for_s, seed_share)
    _plan_sickness(sickness, world, array, faults, faults_for_s)
    if rng.random() < 0.85:
        _plan_silences(rng, world, faults, faults_for_s, seed_share)
    elif spec.deaths == "mixed":  # with no silent deaths, "safe results stand" is checked too
        array.deaths = rng.choice(("kill", "evict"))
    array.launch(rng.choice((0.0, 0.5, faults_for_s / 2)))
    world.busy_s = rng.choice((0.0, 0.001, 0.01, 0.05))
    return Scenario(world, faults, faults_for_s)


def _chaotic_workload(spec: Spec, rng: Random, slots: int, faults_for_s: float) -> Workload:
    calls = _or(spec.calls, min(int(slots * _between(rng, 1, 12)), 150))
    generations = _or(spec.generations, rng.choice((1, 1, 2, 4, 10)))
    # Quick calls go in chunks; the script's own pauses then make the run last.
    quick = rng.random() < 0.25
    rounds = max(calls / slots, generations)
    call_s = _between(rng, 0.0005, 0.02) if quick else faults_for_s / rounds * _between(rng, 0.2, 1)
    call_faults: dict[int, CallFault] = {}
    for fault in CHAOS_CALL_FAULTS:
        if rng.random() < (0.05 if fault is CallFault.KILLS_ELEMENT else 0.15):
            call_faults[rng.randrange(calls)] = fault
    return Workload(
        calls,
        _or(spec.call_time, min(call_s, 4.0)),
        _or(spec.spread, rng.choice((0.0, 0.3, 1.0))),
        generations,
        think_s=faults_for_s / (generations + 1) if quick else _between(rng, 0.001, 0.3),
        job_calls=rng.choice((MAX_JOB_CALLS, MAX_JOB_CALLS, 25, 5)),
        singles=rng.choice((0, 0, 1, 5)),
        blob_bytes=rng.choice((0, 0, 100, 20_000)),
        cancel_after_s=call_s * _between(rng, 0.1, 3) if rng.random() < 0.2 else math.inf,
        call_faults=call_faults,
    )


def _with_chaotic_needs(workload: Workload, rng: Random, peers: int, directory: bool) -> Workload:
    if rng.random() < 0.6:
        return workload
    needs, call_faults = Needs(retries=rng.choice((0, 0, 1, 3))), dict(workload.call_faults)
    if needs.retries:
        call_faults[rng.randrange(workload.calls)] = CallFault.RAISES
    if rng.random() < 0.4:
        needs = replace(needs, timeout_s=workload.call_s * _between(rng, 1.5, 5))
        call_faults[rng.randrange(workload.calls)] = CallFault.HANGS
    sizes = tuple(rng.sample(SIZES, rng.randint(1, 4))) if rng.random() < 0.5 else ()
    if directory and not sizes and rng.random() < 0.3:
        needs = replace(needs, size=Size(duration_s=workload.call_s))
    job_calls = min(workload.job_calls, 1 + workload.calls // 5) if sizes else workload.job_calls
    hosts = peers * (rng.random() < 0.3)
    return replace(
        workload,
        needs=needs,
        call_faults=call_faults,
        sizes=sizes,
        job_calls=job_calls,
        data_hosts=hosts,
    )


def _with_bad_inputs(workload: Workload, rng: Random) -> Workload:
    """Adds a stretch of calls that raise, or of arguments that cannot be loaded."""
    call_faults = dict(workload.call_faults)
    for fault in (CallFault.RAISES, CallFault.UNLOADABLE):
        if rng.random() < 0.08:
            start, count = rng.randrange(workload.calls), int(_between(rng, 1, 2 * workload.calls))
            call_faults |= dict.fromkeys(range(start, min(start + count, workload.calls)), fault)
    return replace(workload, call_faults=call_faults)


def _with_checkpoints(workload: Workload, spec: Spec, rng: Random, span_s: float) -> Workload:
    """Makes all calls checkpoint, and a few of them long. Some of those are the faulty ones."""
    is_timed = workload.needs.timeout_s < math.inf or workload.needs.size.duration_s
    if (rng.random() > 0.25 and not spec.save_time) or is_timed:
        return workload
    candidates = [*list(workload.call_faults)[:2], *rng.choices(range(workload.calls), k=3)]
    long_calls = rng.sample(candidates, rng.randint(1, 3))
    return replace(
        workload,
        save_s=_or(spec.save_time, _between(rng, 0.0001, 0.5)),
        steps=int(_between(rng, 3, 1000)),
        long_calls={call: _between(rng, 1.5, span_s) for call in long_calls},
    )


def _with_trees_or_stages(workload: Workload, rng: Random) -> Workload:
    """The same calls, but most are submitted by other calls, or need the results of others."""
    calls, draw = workload.calls, rng.random()
    workload = replace(workload, aborts=rng.random() < 0.5)
    if draw < 0.1:
        return replace(
            workload,
            stage_calls=-(-calls // rng.randint(2, 6)),
            lost_bodies=frozenset(rng.choices(range(calls), k=rng.randrange(4))),
            generations=1,
            regroups=False,
            cancel_after_s=math.inf,
        )
    # A tree that outlasts every element needs their time limits, which the liveness phase lifts.
    if draw > 0.4 or calls == 1 or workload.needs.size.duration_s:
        return workload
    roots = int(_between(rng, 1, calls / 2))
    return replace(
        workload,
        calls=roots,
        descendants=calls - roots,
        fanout=rng.choice((1, 2, 4)),
        parent_s=rng.choice((0.0001, 0.001, workload.call_s)),
        races=rng.choice((0.0, 0.01, 0.3)),
    )


def _plan_sickness(rng: Random, world: World, array: Array, faults: Faults, span_s: float) -> None:
    """Some hosts, or all, fall sick. They may recover, but the liveness phase does not do it."""
    if rng.random() < 0.2:
        world.failing_s = rng.choice((0.001, math.inf))
        for host in rng.sample(array.hosts, int(_between(rng, 1, len(array.hosts) + 1))):
            fault = rng.choice((CallFault.RAISES, CallFault.CRASHES))
            from_s = rng.choice((0.0, span_s * rng.random()))
            faults.later(from_s, partial(world.sicken, host, fault))
            faults.later(from_s + 2 * span_s * rng.random(), partial(world.sick.pop, host, None))


def _plan_deaths(
    rng: Random, array: Array, faults: Faults, span_s: float, seed_share: float
) -> None:
    for harm in (array.preempt, faults.kill_script):
        if rng.random() < 0.5:
            faults.repeat(span_s / _between(rng, 1, 8), partial(faults.strike, harm, seed_share))
    if rng.random() < 0.2:
        faults.later(span_s * rng.random(), partial(faults.mass_kill, rng.choice((0.5, 0.9, 1.0))))


def _plan_silences(
    rng: Random, world: World, faults: Faults, span_s: float, seed_share: float
) -> None:
    world.degrade(
        loss=rng.choice((0.0, 0.0, 0.0, 0.02, 0.1, 0.2)),
        udp=rng.random() > 0.07,
        stale_s=rng.choice((0.0, 0.0, 0.0, 0.0, 3.0, 60.0)) * world.on_disk,
    )
    harms = [faults.suspend, world.reset_streams]
    for harm in [*harms, faults.hang_disk] if world.on_disk else harms:
        if rng.random() < 0.45:
            faults.repeat(span_s / _between(rng, 1, 8), partial(faults.strike, harm, seed_share))
    if rng.random() < 0.45:
        every_s = span_s / _between(rng, 1, 4)
        faults.repeat(every_s, lambda: faults.partition(one_way=rng.random() < 0.4))
