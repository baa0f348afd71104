"""A simulated run for people: as a few lines of text, and as a timeline to draw."""

from collections.abc import Iterator, Mapping
from typing import Any

from swimpool.sims.report.metrics import metrics
from swimpool.sims.scenarios.run import Run
from swimpool.sims.timeline import Activity, Bar, Death, Steal, Timeline
from swimpool.sims.trace import ExitCause, Fate, PeerTrace, Trace
from swimpool.text import counted


def summary(found: Mapping[str, Any]) -> str:
    lines = {
        "calls": f"{found['lost']:,} lost, {found['duplicates']:,} run again, "
        f"{found['given_up']:,} given up" + f", {found['raised']:,} raised" * bool(found["raised"]),
        "efficiency": _share(found["efficiency"]),
        "waste": f"{_share(found['waste'])} of the working time was repeated"
        + f" or went into {found['saves']:,} saves ({_share(found['saving_share'])})"
        * bool(found["saves"]),
        "locality": found["local_share"] and f"{found['local_share']:.1%} ran beside their data",
        "peers": f"{found['peers_started']:,} started, {found['deaths']:,} died, "
        f"{found['false_deaths']:,} wrongly taken for dead",
        "steals": f"{found['steals']:,}, {_share(found['seed_steal_share'])} of them from the seed",
        "messages": f"{found['messages_per_peer_s'] or 0:.1f} per peer and second",
        "detection": _times(found["detection_s"]),
        "takeover": _times(found["takeover_s"]),
    }
    rows = [f"  {name:<11} {text}" for name, text in lines.items() if text]
    return "\n".join((f"{_heading(found)}: {_ending(found)}", *rows))


def timeline(run: Run) -> Timeline:
    world, found = run.world, metrics(run)
    trace = world.trace
    end_s = world.trace.ended_at if world.ended else world.now
    bars = [bar for peer in trace.peers for bar in _bars_of(peer, end_s)]
    deaths = [
        Death(peer.ended_at, peer.index, peer.exit_cause is ExitCause.EVICTED)
        for peer in trace.peers
        if peer.ended_at is not None and peer.exit_cause is not ExitCause.EXITED
    ]
    steals = [Steal(t.at, t.giver.index, t.taker.index) for t in trace.transfers if t.stolen]
    return Timeline(
        _heading(found),
        _outcome(found),
        tuple(map(str, range(1 + max((peer.index for peer in trace.peers), default=0)))),
        (*bars, *_calls(trace, end_s)),
        tuple(steals),
        tuple(deaths),
    )


def _bars_of(peer: PeerTrace, end_s: float) -> Iterator[Bar]:
    end_s = end_s if peer.ended_at is None else min(end_s, peer.ended_at)
    for activity, spans in (
        (Activity.ALIVE, [[peer.started_at]]),
        (Activity.SUSPENDED, peer.stops),
        (Activity.SEED, peer.terms),
    ):
        for span in spans:
            if span[0] < end_s:
                yield Bar(peer.index, span[0], min([*span[1:], end_s]), activity)


def _calls(trace: Trace, end_s: float) -> Iterator[Bar]:
    """Of a call's executions, the first to finish counts as the work, as does what others saved."""
    for executions in trace.by_call.values():
        finished = [each for each in executions if each.fate is Fate.FINISHED]
        first = min(finished, key=lambda each: each.ended_at or 0.0, default=None)
        for each in executions:
            activity = Activity.WORK if each is first else Activity.WASTED
            stop_s = min(end_s, end_s if each.ended_at is None else each.ended_at - each.waited_s)
            worker = (each.worker - 1) % each.peer.workers
            start_s = each.began_at
            if each is not first and each.advanced and each.saved_at:
                start_s = min(each.saved_at, stop_s)
                yield Bar(each.peer.index, each.began_at, start_s, Activity.WORK, worker)
            if start_s < stop_s:
                yield Bar(each.peer.index, start_s, stop_s, activity, worker)


def _heading(found: Mapping[str, Any]) -> str:
    storage = "" if found["directory"] else ", no run directory"
    return f"{found['scenario']}, {found['calls']:,} calls on {found['peers']:,} peers{storage}"


def _ending(found: Mapping[str, Any]) -> str:
    if found["failure"]:
        return f"failed, because {found['failure']}"
    if not found["finished"]:
        return f"not finished after {found['makespan_s']:,.1f} s"
    text = f"finished in {found['makespan_s']:,.1f} s"
    if found["liveness_phase_at_s"] is not None:
        text += f", but only after the faults had stopped at {found['liveness_phase_at_s']:,.0f} s"
    return text


def _outcome(found: Mapping[str, Any]) -> str:
    return (
        f"{_ending(found)}; {counted(found['deaths'], 'death')}, "
        f"{counted(found['seeds'], 'seed')}, {counted(found['lost'], 'call')} lost, "
        f"{_share(found['efficiency'])} efficiency"
    )


def _share(share: float | None) -> str:
    return f"{share or 0:.1%}"


def _times(times: Mapping[str, float] | None) -> str:
    return f"{times['mean']:.2f} s on average, {times['max']:.2f} s at most" if times else ""
