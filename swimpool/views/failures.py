"""Failed calls and benched peers, grouped by what went wrong and where in the code."""

import re
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from swimpool.capture.describing import describe_call
from swimpool.capture.errors import error_summary, error_text
from swimpool.p2p.wire import PeerId
from swimpool.stealing.claims import Ending
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Job, Outcome, Result, SetAside, Span
from swimpool.text import call_id
from swimpool.views.calls import Index, error_line
from swimpool.views.logs import last_lines

UNKNOWN_HOST = "an unknown host"
_FRAME = re.compile(r'^[ |]*(File ".*)$', re.MULTILINE)
_HOSTS = re.compile(r"\bon [^\s,]+(, [^\s,]+)*")


@dataclass(frozen=True, slots=True)
class Case:
    what: str  # the call, or the peer
    host: str
    error: str
    id: str = ""  # of a call
    parents: tuple[str, ...] = ()  # the call that has submitted it, and so on up to the script's


@dataclass(slots=True)
class Group:
    function: str
    traceback: str  # of the first case. The others differ at most in their message.
    output: str = ""  # the end of what the first case has printed
    count: int = 0
    passed_on: int = 0  # parents that have failed with their child's error, and have no group
    hosts: Counter[str] = field(default_factory=Counter)
    cases: list[Case] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Failures:
    script: str | None  # why the run has failed, if it has
    calls: list[Group]
    benched: list[Group]
    set_aside: list[SetAside]  # also the hosts that have come back since


def find_failures(index: Index, max_cases: int | None) -> Failures:
    script = index.end.reason if index.end and index.end.how is Ending.FAILED else None
    calls, benched = _failed_calls(index, max_cases), _benched_peers(index, max_cases)
    return Failures(script, calls, benched, list(index.ledger.set_aside.values()))


def as_fields(found: Failures) -> dict[str, Any]:
    def fields(group: Group, noun: str) -> dict[str, Any]:
        is_call = noun == "call"
        return {
            "function": group.function,
            "count": group.count,
            "hosts": dict(group.hosts),
            "traceback": group.traceback,
            **({"output": group.output} if is_call else {}),
            **({"passed_on": group.passed_on} if group.passed_on else {}),
            "cases": [
                {noun: c.what, "host": c.host, "error": c.error}
                | ({"id": c.id} if is_call else {})
                | ({"parents": list(c.parents)} if c.parents else {})
                for c in group.cases
            ],
        }

    return {
        "script": found.script,
        "calls": [fields(group, "call") for group in found.calls],
        "benched": [fields(group, "peer") for group in found.benched],
        "set_aside": [asdict(entry) for entry in found.set_aside],
    }


def _failed_calls(index: Index, max_cases: int | None) -> list[Group]:
    """The largest group comes first."""
    groups: dict[object, Group] = {}
    firsts: list[tuple[JobId, int, PeerId | None]] = []  # the first case of each group
    causes: dict[Span | None, list[tuple[str, Group]]] = defaultdict(list)  # by the parent
    for job in sorted(index.jobs(), key=lambda job: -job.depth):
        pieces = [piece for piece in index.pieces(job) if piece[2].outcome is not Outcome.RETURNED]
        inputs = index.inputs(job) if pieces else b""
        for start, stop, result in pieces:
            body = index.body(result)
            error = error_line(job, result, body)
            below = causes.get(Span(job.id, start, stop), ())
            if cause := next((group for its, group in below if _is_same(error, its)), None):
                cause.passed_on += 1
                causes[job.parent].append((error, cause))
                continue
            text, kind = _text_and_kind(result, error, body)
            group = groups.setdefault(
                (job.name, kind, *_FRAME.findall(text)), Group(job.name, text)
            )
            causes[job.parent].append((error, group))
            if not group.count:  # it is the seed that gives the result of a lost call
                firsts.append(
                    (job.id, start, None if result.outcome is Outcome.LOST else result.peer)
                )
            hosts = _hosts(index, job, result)
            group.count += stop - start
            group.hosts.update(dict.fromkeys(hosts, stop - start))
            room = None if max_cases is None else max_cases - len(group.cases)
            group.cases += [
                Case(
                    describe_call(job.name, inputs, at),
                    ", ".join(hosts),
                    error,
                    call_id(job.id, at),
                    index.parents(job),
                )
                for at in range(start, stop)[:room]
            ]
    for group, output in zip(groups.values(), last_lines(index, firsts), strict=True):
        group.output = output
    return sorted(groups.values(), key=lambda group: -group.count)


def _text_and_kind(result: Result, error: str, body: bytes) -> tuple[str, str]:
    if result.outcome is Outcome.RAISED:
        return error_text(body), error.partition(":")[0]
    text = f"{error.partition(':')[0]}: the call {body.decode(errors='replace')}"
    return text, _HOSTS.sub("", error)


def _is_same(parents: str, childs: str) -> bool:
    """Where the pool has failed a child, the parent's error names that child."""
    kind, is_the_pools, rest = childs.partition(": the call ")
    return parents == childs or bool(is_the_pools and kind in parents and rest in parents)


def _benched_peers(index: Index, max_cases: int | None) -> list[Group]:
    names = {key: job.name for job in index.jobs() for key in (job.id, job.function)}
    entries = [entry for peers in index.ledger.benched.values() for entry in peers.values()]
    groups: dict[object, Group] = {}
    seen = set()
    for entry in entries:
        name, text = names.get(entry.what, "a function"), error_text(entry.error)
        if (name, text, entry.peer) not in seen:
            seen.add((name, text, entry.peer))
            group = groups.setdefault((name, text), Group(name, text))
            group.count += 1
            group.hosts[entry.host] += 1
            if max_cases is None or len(group.cases) < max_cases:
                peer = entry.peer.hex()[:6]
                group.cases.append(Case(peer, entry.host, error_summary(entry.error)))
    return sorted(groups.values(), key=lambda group: -group.count)


def _hosts(index: Index, job: Job, result: Result) -> list[str]:
    if result.outcome is Outcome.LOST:  # the seed gave this result
        return list(index.suspects.get((job.id, result.start), ())) or [UNKNOWN_HOST]
    if result.outcome is Outcome.UNFIT:  # it ran nowhere
        return []
    benched = index.ledger.benched.get(job.function)
    if benched and not result.ended_s:  # the seed gave it, since no peer could load the function
        return list(dict.fromkeys(entry.host for entry in benched.values()))
    member = index.members.get(result.peer)
    return [member.host if member else UNKNOWN_HOST]
