"""The base of all checks, and the violation that it raises with the history of a call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from swimpool.sims.clock import Clock
from swimpool.sims.trace import PeerTrace, Trace
from swimpool.sims.workload import Program

MAX_LINES = 80


class Violation(Exception):
    def __init__(self, invariant: str, detail: str, at: float, lines: Sequence[str] = ()) -> None:
        super().__init__("\n".join((f"{invariant}: {detail} (at {at:.3f} s)", *lines)))
        self.invariant = invariant


@dataclass
class Check:
    clock: Clock
    trace: Trace
    program: Program
    on_disk: bool  # whether there is a run directory

    def fail(self, invariant: str, detail: str, call: int | None = None) -> NoReturn:
        lines = _history(self.trace, call) if call is not None else ()
        raise Violation(invariant, detail, self.clock.now, lines)


def _history(trace: Trace, call: int) -> list[str]:
    events: list[tuple[float, str]] = []
    involved = {peer: None for peer in trace.peers if peer.terms}
    for transfer in trace.transfers:
        if any(call in calls for calls in transfer.calls):
            verb = "lets it be stolen by" if transfer.stolen else "grants it to"
            events.append((transfer.at, f"{transfer.giver} {verb} {transfer.taker}"))
            involved.update({transfer.giver: None, transfer.taker: None})
    for execution in trace.by_call.get(call, ()):
        involved[execution.peer] = None
        events.append((execution.began_at, f"{execution.peer} begins it"))
        if execution.ended_at is not None:
            events.append((execution.ended_at, f"on {execution.peer} it {execution.fate.value}"))
    for at, peer, calls in trace.deliveries:
        if call in calls:
            events.append((at, f"the script on {peer} gets its result"))
    for peer in involved:
        events += _events_of(peer)
    events.sort(key=lambda event: event[0])
    lines = [f"  {at:10.3f}  {text}" for at, text in events]
    if len(lines) > MAX_LINES:
        lines[: -MAX_LINES + 1] = [f"  ({len(lines) - MAX_LINES + 1} earlier events)"]
    return [f"The history of call {call}:", *lines]


def _events_of(peer: PeerTrace) -> list[tuple[float, str]]:
    events = []
    for spans, verbs in (
        (peer.terms, ("becomes the seed", "leaves office")),
        (peer.stops, ("is stopped", "continues")),
    ):
        for span in spans:
            events += [(at, f"{peer} {verb}") for at, verb in zip(span, verbs, strict=False)]
    if peer.ended_at is not None and peer.exit_cause:
        events.append((peer.ended_at, f"{peer} {peer.exit_cause.value}"))
    return events
