"""The numbers that describe a simulated run."""

from collections.abc import Sequence
from statistics import fmean

from swimpool.sims.record import Execution, Fate, Leaving, Life
from swimpool.sims.run import Run
from swimpool.sims.workload import Program
from swimpool.sims.world import World


def figures(run: Run) -> dict[str, object]:
    spec, violation = run.spec, run.violation
    return {
        "scenario": spec.scenario,
        "seed": spec.seed,
        **measure(run.world),
        "liveness_phase_at_s": run.liveness_at,
        "violation": str(violation) if violation else None,
        "command": spec.command(),
    }


def measure(world: World) -> dict[str, object]:
    record, audit, program = world.record, world.audit, world.program
    script = audit.finishers[0].script if audit.finishers else None
    results = script.results if script else {}
    cancelled = len(script.cancelled) if script else 0
    began = record.first_submit_at or 0.0
    ended = audit.ended_at if audit.end else world.now
    finisher = audit.finishers[0].life if script else None
    last_result = max((at for at, life, _ in record.deliveries if life is finisher), default=ended)
    useful_s = sum(
        _seconds(record.executions[token], program) * job.size.cpus
        for job in program.jobs.values()
        for call in program.calls(job.id, 0, job.count)
        if (token := results.get(call)) is not None
    )
    slot_s = sum(life.workers * _running_s(life, began, last_result) for life in record.lives)
    peer_s = sum(_running_s(life, 0.0, world.now) for life in record.lives)
    steals = [transfer for transfer in record.transfers if transfer.stolen]
    finished = [each.call for each in record.executions if each.fate is Fate.FINISHED]
    silent = [life for life in record.lives if life.leaving is Leaving.VANISHED]
    died = [life for life in record.lives if life.leaving not in (None, Leaving.EXITED)]
    placed = [each.local for each in record.executions if each.local is not None]
    ran = set(finished)
    tokens = [token for token in results.values() if token is not None]
    unanswered = [call for call in range(program.workload.calls) if call not in results]
    return {
        "directory": world.on_disk,
        "peers": len({life.place for life in record.lives}),
        "calls": program.workload.calls,
        "finished": script is not None,
        "failure": audit.end.reason if audit.end and not script else None,
        "outputs": len(audit.finishers),
        "lost": len(unanswered) - cancelled if script else len(set(unanswered) - ran),
        "given_up": sum(token is None for token in results.values()),
        "raised": sum(record.executions[token].raised for token in tokens),
        "cancelled": cancelled,
        "duplicates": len(record.executions) - len(record.by_call),
        "duplicate_results": len(finished) - len(ran),
        "makespan_s": round(ended, 3),
        "efficiency": _ratio(useful_s, slot_s),
        "local_share": _ratio(sum(placed), len(placed)),
        "peers_started": len(record.lives),
        "deaths": len(died),
        "false_deaths": len(record.false_deaths),
        "seeds": sum(len(life.offices) for life in record.lives),
        "steals": len(steals),
        "seed_steal_share": _ratio(sum(steal.from_seed for steal in steals), len(steals)),
        "messages_per_peer_s": _ratio(record.messages, peer_s),
        "membership_messages_per_peer_s": _ratio(record.membership_messages, peer_s),
        "first_call_s": _statistics(
            [_gap(life.started_at, life.first_call_at) for life in record.lives]
        ),
        "suspicion_s": _statistics([_gap(life.ended_at, life.suspected_at) for life in silent]),
        "detection_s": _statistics([_gap(life.ended_at, life.declared_dead_at) for life in died]),
        "takeover_s": _statistics(record.takeovers_s),
        "trace_hash": f"{record.trace % 2**64:016x}",
    }


def _seconds(execution: Execution, program: Program) -> float:
    """A call that raises may do so early."""
    whole_s = program.seconds[execution.call]
    if execution.raised and execution.ended_at is not None:
        return min(whole_s, execution.ended_at - execution.began_at)
    return whole_s


def _running_s(life: Life, start: float, stop: float) -> float:
    """How long the element was alive and not stopped between two times."""
    start = max(start, life.started_at)
    stop = stop if life.ended_at is None else min(stop, life.ended_at)
    stopped_s = sum(max(0.0, min([*span[1:], stop]) - max(span[0], start)) for span in life.stops)
    return max(0.0, stop - start - stopped_s)


def _gap(start: float | None, stop: float | None) -> float | None:
    return None if start is None or stop is None else stop - start


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _statistics(times: Sequence[float | None]) -> dict[str, float] | None:
    known = [time for time in times if time is not None]
    if not known:
        return None
    return {"count": len(known), "mean": round(fmean(known), 3), "max": round(max(known), 3)}
