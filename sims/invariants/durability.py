"""A peer is told to forget a result only when others have it, and it is not computed again."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from swimpool.p2p.wire import PeerId, Received
from swimpool.sims.invariants.check import Check
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Entry, Result
from swimpool.stealing.peer import Peer
from swimpool.stealing.protocol.messages import Ack, Copy, Leadership, Report

DROP_S = 1.0  # for a second copy of a call to be dropped, once the first has a result


@dataclass(frozen=True, slots=True)
class _Unsafe:
    """A report with results, which its sender must keep until the seed says otherwise."""

    number: int
    calls: list[int]
    leadership: Leadership | None  # of the seed, when the report arrived


@dataclass
class DurabilityChecks(Check):
    living: dict[PeerId, Peer] = field(default_factory=dict)  # only they know who the heirs are
    _stored: set[int] = field(default_factory=set)  # calls with a result in the run directory
    _safe_since: dict[tuple[JobId, int], float] = field(default_factory=dict)  # by job, call
    _copied: dict[PeerId, set[int]] = field(default_factory=dict)  # results that heirs were sent
    _reported: Counter[int] = field(default_factory=Counter)  # results that have reached a seed
    _unsafe: dict[tuple[PeerId, PeerId, int], deque[_Unsafe]] = field(default_factory=dict)

    def on_execution(self, job: JobId, call: int) -> None:
        safe_since = self._safe_since.get((job, call), math.inf)
        is_late = not self.trace.silences and self.clock.now > safe_since + DROP_S
        if is_late and not self._may_be_forgotten(call):
            self.fail("safe results stand", f"call {call} runs again after deaths alone", call)

    def on_logged(self, entries: Iterable[Entry]) -> None:
        """A seed sends these to its disk or its heirs. Some parents end by its verdict alone."""
        for call in self._calls_with_results(entries) if self.program.rounds else ():
            if call in self.program.rounds:
                self.trace.needless_since.setdefault(call, self.clock.now)

    def on_stored(self, entries: Iterable[Entry], *, by_seed: bool) -> None:
        for result in (entry for entry in entries if type(entry) is Result):
            for call in self.program.calls(result.job, result.start, result.stop):
                self._stored.add(call)
                if by_seed:
                    self._safe_since.setdefault((result.job, call), self.clock.now)

    def on_received(self, receiver: PeerId, event: Received) -> None:
        message = event.message
        if type(message) is Report:
            if calls := self._calls_with_results(message.entries):
                self._reported.update(calls)
                key = receiver, event.sender.id, message.session
                unsafe = _Unsafe(message.number, calls, self._leadership(receiver))
                self._unsafe.setdefault(key, deque()).append(unsafe)
        elif type(message) is Copy:
            calls = self._calls_with_results(message.entries)
            self._copied.setdefault(receiver, set()).update(calls)

    def on_ack(self, seed: PeerId, to: PeerId, ack: Ack) -> None:
        reports, peers = self._unsafe.get((seed, to, ack.session)), self.trace.by_id
        while reports and reports[0].number < ack.safe:
            report = reports.popleft()
            for call in report.calls:
                if not self._is_safe(call, seed, report) and not self._may_be_forgotten(call):
                    detail = f"{peers[seed]} lets {peers[to]} forget call {call}"
                    self.fail("safe means safe", detail, call)

    def on_discard(self, call: int) -> None:
        if self.on_disk and call not in self._stored and not self._may_be_forgotten(call):
            self.fail("saved work stands", f"call {call} loses its states before it is safe", call)

    def _may_be_forgotten(self, call: int) -> bool:
        """Whether it was cancelled or voided, or one of its ancestors has ended or was aborted."""
        trace, lost = self.trace, self.program.workload.lost_bodies
        ancestors = list(self.program.ancestors(call))
        cancelled = (seed.script.cancelled for seed in trace.seeds)
        if call in lost or any(not each.isdisjoint([call, *ancestors]) for each in cancelled):
            return True
        return any(each in trace.needless_since or each in self._stored for each in ancestors)

    def _is_safe(self, call: int, seed: PeerId, report: _Unsafe) -> bool:
        if self.on_disk:
            return call in self._stored
        leadership = self._leadership(seed)
        repeated = self._reported[call] > 1 or len(self.trace.by_call.get(call, ())) != 1
        if leadership is None or leadership is not report.leadership or repeated:
            return True  # it may have become safe under other heirs
        return all(self._has_copy(heir, call) for heir in leadership.heirs)

    def _has_copy(self, heir: PeerId, call: int) -> bool:
        if call in self._copied.get(heir, ()):
            return True
        peer = self.living.get(heir)  # a former seed's copy begins with its own log
        return peer is not None and call in self._calls_with_results(peer.follower.replica.entries)

    def _calls_with_results(self, entries: Iterable[Entry]) -> list[int]:
        results = (entry for entry in entries if type(entry) is Result)
        return [call for r in results for call in self.program.calls(r.job, r.start, r.stop)]

    def _leadership(self, peer_id: PeerId) -> Leadership | None:
        peer = self.living.get(peer_id)
        seed = peer.election.seed if peer else None
        return seed.leadership if seed else None
