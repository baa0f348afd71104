"""The figures of `swimpool report`. The fields' names are those of its JSON."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from swimpool.stealing.ledger.entries import Occasion
from swimpool.store.call_logs import Usage
from swimpool.text import counted, duration, share, size
from swimpool.views.attempts import Attempt
from swimpool.views.history import History
from swimpool.views.usage import Advice, Used, advise, used_by

MAX_ROWS = 20  # of a table; the JSON has them all
REASONS = {
    "peer_lost": "its peer was lost",
    "peer_left": "its peer had to leave",
    "worker_crashed": "its worker crashed",
    "finished_twice": "another copy finished first",
    "failed": "it failed, and was run again",
    "run_ended": "the run ended first",
}


@dataclass(frozen=True, slots=True)
class Function:
    """The three times are means for one call."""

    name: str
    done: int
    failed: int
    queued_s: float
    computing_s: float
    transit_s: float
    peak_bytes: int | None  # of a worker with its children, if that is on record
    cpus: float | None


@dataclass(frozen=True, slots=True)
class Repeated:
    why: str
    calls: int
    seconds: float


@dataclass(frozen=True, slots=True)
class Takeover:
    term: int
    at_s: float  # since the run began
    seed: str
    new_launch: bool
    gap_s: float  # since the last sign of the seed before
    reused: int  # results that there were by then


@dataclass(frozen=True, slots=True)
class Report:
    run: str
    end: str | None
    elapsed_s: float
    done: int
    failed: int
    computing_s: float
    worker_s: float
    efficiency: float | None
    peers: int
    peers_lost: int
    hosts: int
    steals: int
    stolen_calls: int
    functions: list[Function]
    repeated: list[Repeated]
    takeovers: list[Takeover]
    saves: int
    saving_s: float  # for which calls stood still; it is part of `computing_s`
    resumed: int  # attempts that went on from an earlier one's state or workdir
    next_launch: Advice | None
    children: int  # calls that calls have submitted
    depth: int  # of the deepest


def make_report(history: History, usage: dict[str, list[Usage]]) -> Report:
    by_function: dict[str, list[Attempt]] = defaultdict(list)
    by_reason: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in history.attempts:
        group = by_reason[attempt.waste] if attempt.waste else by_function[attempt.function]
        group.append(attempt)
    functions = [
        _function(name, attempts, used_by(usage[name]) if name in usage else None)
        for name, attempts in by_function.items()
        if any(attempt.calls for attempt in attempts)
    ]
    functions.sort(key=lambda function: -_total_s(function))
    lives = history.lives.values()
    computing_s = math.fsum(map(_seconds, by_function.values()))
    resumed = sum(saved.occasion is Occasion.RESUMED for saved in history.saves)
    worker_s = math.fsum(life.workers * (life.stop_s - life.start_s) for life in lives)
    start_s, stop_s = extent(history)
    return Report(
        run=history.run,
        end=history.end.how.name.lower() if history.end else None,
        elapsed_s=stop_s - start_s,
        done=sum(function.done for function in functions),
        failed=sum(function.failed for function in functions),
        computing_s=computing_s,
        worker_s=worker_s,
        efficiency=min(1.0, computing_s / worker_s) if worker_s > 0 else None,
        peers=len(lives),
        peers_lost=sum(life.left is False for life in lives),
        hosts=len({life.member.host for life in lives}),
        steals=len(history.steals),
        stolen_calls=sum(stolen.calls for _, stolen in history.steals),
        functions=functions,
        repeated=[
            Repeated(why, sum(e.calls for e in by_reason[why]), _seconds(by_reason[why]))
            for why in REASONS
            if why in by_reason
        ],
        takeovers=_takeovers(history, start_s),
        saves=len(history.saves) - resumed,
        saving_s=math.fsum(saved.stalled_s for saved in history.saves),
        resumed=resumed,
        next_launch=advise(usage, history),
        children=history.children,
        depth=history.depth,
    )


def extent(history: History) -> tuple[float, float]:
    spans = [(each.start_s, each.stop_s) for each in history.terms]
    spans += [(life.start_s, life.stop_s) for life in history.lives.values()]
    return min((a for a, _ in spans), default=0.0), max((b for _, b in spans), default=0.0)


def facts(report: Report) -> dict[str, str]:
    """For the terminal and the page alike."""
    ending = f"{report.end} after" if report.end else "not ended after"
    repeated = sum(each.calls for each in report.repeated)
    repeated_s = sum(each.seconds for each in report.repeated)
    nothing = "none on record" if report.peers_lost else "none"  # short calls leave no trace
    so_far = ", for only the calls that have ended" * (report.end != "finished")
    saving = (
        f"{counted(report.saves, 'save')}, which held calls up for {duration(report.saving_s)}; "
        f"{counted(report.resumed, 'attempt')} went on from one"
    )
    trees = (
        f"{counted(report.children, 'call')} submitted by calls, up to {report.depth} deep. A "
        "call's time leaves out its waiting"
    )
    return {
        "time": f"{ending} {duration(report.elapsed_s)}",
        "calls": f"{report.done:,} done, {report.failed:,} failed",
        **({"trees": trees} if report.children else {}),
        "efficiency": f"{share(report.efficiency)}: {duration(report.computing_s)} of calls in "
        f"{duration(report.worker_s)} of workers' time",
        "repeated": f"{counted(repeated, 'call')}, {duration(repeated_s)}" if repeated else nothing,
        **({"saving": saving} if report.saves else {}),
        "peers": f"{report.peers:,} on {counted(report.hosts, 'host')}, {report.peers_lost:,} lost",
        "steals": f"{report.steals:,}, which moved {counted(report.stolen_calls, 'call')}",
        "takeovers": f"{len(report.takeovers):,}",
        **({"next launch": report.next_launch.text + so_far} if report.next_launch else {}),
    }


def tables(report: Report) -> dict[str, list[tuple[str, ...]]]:
    """By title. The first row is the header, and all columns but the first hold figures."""
    found: dict[str, list[tuple[str, ...]]] = {
        "Mean time of a call": [
            ("function", "done", "failed", "queued", "computing", "in transit"),
            *(
                (f.name, f"{f.done:,}", f"{f.failed:,}", *map(duration, _times(f)))
                for f in report.functions
            ),
        ],
        "What a call uses": [
            ("function", "peak memory", "CPUs"),
            *(
                (f.name, size(f.peak_bytes), f"{f.cpus:.2f}")
                for f in report.functions
                if f.peak_bytes is not None
            ),
        ],
        "Work repeated or lost": [
            ("why", "calls", "time"),
            *((REASONS[r.why], f"{r.calls:,}", duration(r.seconds)) for r in report.repeated),
        ],
        "Takeovers": [
            ("new seed", "term", "at", "gap", "results reused"),
            *map(_takeover_row, report.takeovers),
        ],
    }
    shown = {}
    for title, (header, *rows) in found.items():
        if rows:
            cut = f" (the first {MAX_ROWS} of {len(rows):,})" if len(rows) > MAX_ROWS else ""
            shown[title + cut] = [header, *rows[:MAX_ROWS]]
    return shown


def _times(function: Function) -> tuple[float, ...]:
    return function.queued_s, function.computing_s, function.transit_s


def _takeover_row(each: Takeover) -> tuple[str, ...]:
    seed = each.seed + ", in a new launch" * each.new_launch
    return seed, str(each.term), duration(each.at_s), duration(each.gap_s), f"{each.reused:,}"


def _seconds(attempts: list[Attempt]) -> float:
    return math.fsum(attempt.seconds for attempt in attempts)


def _total_s(function: Function) -> float:
    return function.computing_s * (function.done + function.failed)


def _function(name: str, attempts: list[Attempt], used: Used | None) -> Function:
    calls = sum(attempt.calls for attempt in attempts)
    failed = sum(attempt.calls for attempt in attempts if attempt.failed)
    return Function(
        name,
        calls - failed,
        failed,
        math.fsum(attempt.queued_s * attempt.calls for attempt in attempts) / calls,
        _seconds(attempts) / calls,
        math.fsum(attempt.transit_s * attempt.calls for attempt in attempts) / calls,
        used.peak_bytes if used else None,
        used.cpus if used else None,
    )


def _takeovers(history: History, start_s: float) -> list[Takeover]:
    useful = (e for e in history.attempts if not e.waste and not e.failed)
    ends = sorted(((attempt.stop_s, attempt.calls) for attempt in useful), reverse=True)
    found, reused = [], 0
    for before, term in itertools.pairwise(history.terms):
        while ends and ends[-1][0] <= term.start_s:
            reused += ends.pop()[1]
        found.append(
            Takeover(
                term.claim.term,
                term.start_s - start_s,
                str(term.claim.seed),
                term.claim.launch.id != before.claim.launch.id,
                max(0.0, term.start_s - before.stop_s),
                reused,
            )
        )
    return found
