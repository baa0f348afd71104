"""The one rule: a call that is not done and has no live holder is an orphan, to be requeued.

This machine finds the orphans, and `Placement` requeues them.

Inputs   the moves, results and disowned calls in reports; deaths
Outputs  the jobs that may have orphans; `Ask` and `Drop` for holders

A holder counts as lost when it is dead, when it disowns the calls, or when it does not answer. That
a report does not mention a range means nothing: the range may still be on its way.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from cachetools import FIFOCache

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Result, Span
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Ask, Drop
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import Move
from swimpool.stealing.seed.ownership import Ownership
from swimpool.stealing.settings import RECOVERY

MAX_STALE_JOBS = 4096


@dataclass(slots=True)
class _Audit:
    ask_at: float
    heard_at: float = -math.inf
    waiting_since: float = math.inf


class Recovery:
    def __init__(self, out: Outbox, membership: Membership, ledger: Ledger, term: int) -> None:
        self._out = out
        self._membership = membership
        self._ledger = ledger
        self.ownership = Ownership(term, ledger.size_of)
        self._orphaned = {job: True for job, state in ledger.jobs.items() if state.pending}
        self._audits: dict[PeerId, _Audit] = {}
        self._dead: dict[PeerId, float] = {}  # when their grace ends
        # Copies that were given up for lost and replaced, but are still running.
        self._stale: FIFOCache[JobId, list[Move]] = FIFOCache(MAX_STALE_JOBS)
        self._drops: dict[PeerId, list[Span]] = {}
        self._asks = 0
        self._audit_at = math.inf
        self.deadline = math.inf

    def note_orphans(self, job: JobId) -> None:
        self._orphaned.setdefault(job, False)

    def take_orphans(self) -> dict[JobId, bool]:
        """The jobs that may have new orphans, and for each whether a death is the cause."""
        orphaned, self._orphaned = self._orphaned, {}
        return orphaned

    def assign(self, move: Move, now: float) -> None:
        mine = move.holder == self._out.me.id
        self.ownership.assign(move, mine)
        if not mine:
            self._expect_confirmation(move.holder, now)

    def on_report(self, sender: PeerId, moves: Iterable[Move], now: float) -> None:
        if sender != self._out.me.id:
            audit = self._audit(sender, now)
            audit.heard_at, audit.waiting_since = now, math.inf
            if not self._membership.is_live(sender):
                self.on_death(sender, now)
        recalls: dict[PeerId, list[Move]] = {}
        for move in moves:
            own = move.holder == sender
            undone = self._ledger.needed(move.job, move.start, move.stop)
            at = move.start
            for start, stop in [*undone, (move.stop, move.stop)]:
                if own and at < start:
                    self._drops.setdefault(sender, []).append(Span(move.job, at, start))
                at = stop
            for start, stop in undone:
                part = Move(move.job, start, stop, move.holder, move.hop)
                for stale in filter(self._note_stale, self.ownership.believe(part, own)):
                    recalls.setdefault(stale.holder, []).append(stale)
            if undone and not own:
                self._expect_confirmation(move.holder, now)
        for holder, stale_moves in recalls.items():
            self.ask(holder, stale_moves, recall=True)

    def on_result(self, result: Result, sender: PeerId) -> None:
        """Tells whoever else has these calls to drop them."""
        copies = [
            (hold.peer, start, stop)
            for start, stop, hold in self.ownership.clear(result.job, result.start, result.stop)
        ]
        if self._stale and (stale := self._stale.pop(result.job, None)):
            for copy in stale:
                start, stop = max(copy.start, result.start), min(copy.stop, result.stop)
                if start < stop:
                    copies.append((copy.holder, start, stop))
            if stale := [r for r in stale if self._ledger.undone(r.job, r.start, r.stop)]:
                self._stale[result.job] = stale
        for peer, start, stop in copies:
            if peer != sender:
                self._drops.setdefault(peer, []).append(Span(result.job, start, stop))

    def requeue_beside(self, move: Move) -> None:
        """Its holder may live and go on. Whichever copy is then needless is dropped."""
        self.ownership.clear(move.job, move.start, move.stop)
        self._orphaned[move.job] = True
        if self._note_stale(move):
            self.ask(move.holder, [move], recall=True)

    def drop(self, span: Span) -> None:
        """Tells whoever has these aborted calls."""
        for *_, hold in self.ownership.clear(span.job, span.start, span.stop):
            self.drop_from(hold.peer, span)
        for copy in self._stale.get(span.job, ()):
            self.drop_from(copy.holder, span)

    def drop_from(self, peer: PeerId, span: Span) -> None:
        self._drops.setdefault(peer, []).append(span)
        self.deadline = -math.inf

    def on_disowned(self, moves: tuple[Move, ...]) -> None:
        for move in moves:
            self.ownership.disown(move)
            self.note_orphans(move.job)

    def on_session(self, peer: PeerId, now: float) -> None:
        """The peer has listed all that it holds. What it left out, it must be asked about."""
        for move, _ in self.ownership.of(peer):
            self.ownership.assign(move, False)
        self._expect_confirmation(peer, now)

    def on_death(self, peer: PeerId, now: float) -> None:
        self._dead.setdefault(peer, now + RECOVERY.grace_s)
        self.deadline = min(self.deadline, self._dead[peer])

    def ask(self, peer: PeerId, moves: list[Move], *, recall: bool = False) -> int:
        self._asks += 1
        member = self._out.me if peer == self._out.me.id else self._membership.member(peer)
        if member:
            self._out.send(member, Ask(self._asks, tuple(moves), recall))
        return self._asks

    def poll(self, now: float) -> list[PeerId]:
        """Returns the holders that it has just given up for not answering."""
        if self._drops:
            for peer, spans in self._drops.items():
                if peer == self._out.me.id:
                    self._out.send(self._out.me, Drop(tuple(spans)))
                elif self._membership.is_live(peer) and (member := self._membership.member(peer)):
                    self._out.send(member, Drop(tuple(spans)))
            self._drops.clear()
        silent: list[PeerId] = []
        if now < self.deadline:
            return silent
        for peer in [peer for peer, until in self._dead.items() if now >= until]:
            del self._dead[peer]
            if not self._membership.is_live(peer):
                self._end_audit(peer)
        if now >= self._audit_at:
            for peer, audit in list(self._audits.items()):
                due = now >= min(audit.ask_at, audit.heard_at + RECOVERY.quiet_s)
                if due and not self._check(peer, audit, now):
                    silent.insert(0, peer)
            self._audit_at = now + RECOVERY.audit_every_s if self._audits else math.inf
        self.deadline = min(self._audit_at, min(self._dead.values(), default=math.inf))
        return silent

    def _audit(self, peer: PeerId, now: float) -> _Audit:
        audit = self._audits.get(peer)
        if audit is None:
            audit = self._audits[peer] = _Audit(math.inf, heard_at=now)
            self._audit_at = min(self._audit_at, now + RECOVERY.audit_every_s)
            self.deadline = min(self.deadline, self._audit_at)
        return audit

    def _expect_confirmation(self, peer: PeerId, now: float) -> None:
        if self._membership.state(peer) is not None and not self._membership.is_live(peer):
            self.on_death(peer, now)
        audit = self._audit(peer, now)
        audit.ask_at = min(audit.ask_at, now + RECOVERY.confirm_s)

    def _check(self, peer: PeerId, audit: _Audit, now: float) -> bool:
        """Asks a holder about its calls if need be. Returns False if it never answered."""
        quiet = now >= audit.heard_at + RECOVERY.quiet_s and peer != self._out.me.id
        if quiet and audit.waiting_since < now < audit.ask_at:
            return True
        held = list(self.ownership.of(peer))
        patience_s = (
            RECOVERY.unanswered_s if self._membership.is_live(peer) else RECOVERY.stranger_s
        )
        if not held:
            self._end_audit(peer)
        elif now >= audit.waiting_since + patience_s and peer != self._out.me.id:
            self._end_audit(peer)
            return False
        elif doubtful := [move for move, confirmed in held if quiet or not confirmed]:
            self.ask(peer, doubtful)
            audit.ask_at = now + RECOVERY.ask_again_s
            audit.waiting_since = min(audit.waiting_since, now)
        else:
            audit.ask_at = math.inf
            if peer == self._out.me.id:
                del self._audits[peer]
        return True

    def _end_audit(self, peer: PeerId) -> None:
        """Any calls that the peer holds become orphans."""
        self._audits.pop(peer, None)
        for move, _ in self.ownership.of(peer):
            self.ownership.clear(move.job, move.start, move.stop)
            self._orphaned[move.job] = True

    def _note_stale(self, move: Move) -> bool:
        stale = self._stale.setdefault(move.job, [])
        if any(
            (r.holder, r.hop) == (move.holder, move.hop)
            and r.start <= move.start
            and move.stop <= r.stop
            for r in stale
        ):
            return False
        stale.append(move)
        return True
