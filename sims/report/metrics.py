"""The numbers that describe a simulated run."""

from collections.abc import Sequence
from statistics import fmean

from swimpool.sims.cluster.world import World
from swimpool.sims.scenarios.run import Run
from swimpool.sims.trace import Execution, ExitCause, Fate, PeerTrace
from swimpool.sims.workload import Program
from swimpool.stealing.resources import NO_NEEDS


def metrics(run: Run) -> dict[str, object]:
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
    trace, program = world.trace, world.program
    finisher = trace.finishers[0] if trace.finishers else None
    script = finisher.script if finisher else None
    results = script.results if script else {}
    cancelled = len(script.cancelled) if script else 0
    began = trace.first_submit_at or 0.0
    ended = trace.ended_at if trace.end else world.now
    last_result = max((at for at, peer, _ in trace.deliveries if peer is finisher), default=ended)
    sizes = {call: (b.needs or NO_NEEDS).size.cpus for b in program.blocks for call in b.calls}
    useful = [trace.executions[token] for token in results.values() if token is not None]
    for parent in useful:
        useful += (trace.executions[t] for t in parent.children.values() if t is not None)
    useful_s = sum(_seconds(each, program) * sizes[each.call] for each in useful)
    slot_s = sum(peer.workers * _running_s(peer, began, last_result) for peer in trace.peers)
    working_s = sum(_working_s(each, world) * sizes[each.call] for each in trace.executions)
    saves = sum(each.saves for each in trace.executions)
    peer_s = sum(_running_s(peer, 0.0, world.now) for peer in trace.peers)
    steals = [transfer for transfer in trace.transfers if transfer.stolen]
    finished = [each.call for each in trace.executions if each.fate is Fate.FINISHED]
    silent = [peer for peer in trace.peers if peer.exit_cause is ExitCause.VANISHED]
    died = [peer for peer in trace.peers if peer.exit_cause not in (None, ExitCause.EXITED)]
    placed = [each.local for each in trace.executions if each.local is not None]
    ran = set(finished)
    tokens = [token for token in results.values() if token is not None]
    unanswered = [call for call in range(program.workload.calls) if call not in results]
    return {
        "directory": world.on_disk,
        "peers": len({peer.index for peer in trace.peers}),
        "calls": len(program.seconds),
        "finished": script is not None,
        "failure": trace.end.reason if trace.end and not script else None,
        "outputs": len(trace.finishers),
        "lost": len(unanswered) - cancelled if script else len(set(unanswered) - ran),
        "given_up": sum(token is None for token in results.values()),
        "raised": sum(trace.executions[token].raised for token in tokens),
        "cancelled": cancelled,
        "duplicates": len(trace.executions) - len(trace.by_call),
        "duplicate_results": len(finished) - len(ran),
        "makespan_s": round(ended, 3),
        "efficiency": _ratio(useful_s, slot_s),
        "waste": _ratio(max(0.0, working_s - useful_s), working_s),
        "saves": saves,
        "saving_share": _ratio(saves * (program.workload.save_s or 0.0), working_s),
        "local_share": _ratio(sum(placed), len(placed)),
        "peers_started": len(trace.peers),
        "deaths": len(died),
        "false_deaths": len(trace.false_deaths),
        "seeds": sum(len(peer.terms) for peer in trace.peers),
        "steals": len(steals),
        "seed_steal_share": _ratio(sum(steal.from_seed for steal in steals), len(steals)),
        "messages_per_peer_s": _ratio(trace.messages, peer_s),
        "membership_messages_per_peer_s": _ratio(trace.membership_messages, peer_s),
        "first_call_s": _statistics(
            [_gap(peer.started_at, peer.first_call_at) for peer in trace.peers]
        ),
        "suspicion_s": _statistics([_gap(peer.ended_at, peer.suspected_at) for peer in silent]),
        "detection_s": _statistics([_gap(peer.ended_at, peer.declared_dead_at) for peer in died]),
        "takeover_s": _statistics(trace.takeovers_s),
        "trace_hash": f"{trace.hash % 2**64:016x}",
    }


def _seconds(execution: Execution, program: Program) -> float:
    """A call that raises may do so early."""
    whole_s = program.seconds[execution.call]
    if execution.raised and execution.ended_at is not None:
        return min(whole_s, execution.ended_at - execution.began_at)
    return whole_s


def _working_s(execution: Execution, world: World) -> float:
    ended_at = world.now if execution.ended_at is None else execution.ended_at
    return max(0.0, _running_s(execution.peer, execution.began_at, ended_at) - execution.waited_s)


def _running_s(peer: PeerTrace, start: float, stop: float) -> float:
    """How long the element was alive and not stopped between two times."""
    start = max(start, peer.started_at)
    stop = stop if peer.ended_at is None else min(stop, peer.ended_at)
    stopped_s = sum(max(0.0, min([*span[1:], stop]) - max(span[0], start)) for span in peer.stops)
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
