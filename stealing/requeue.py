"""Puts orphans back into a deque, mindful of what they may have done to their last holders."""

import math
from collections.abc import Iterator
from itertools import pairwise
from random import Random

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config
from swimpool.stealing.deque import MAX_GRANT_RANGES
from swimpool.stealing.entries import Benched, Crashed, Job, Outcome, Result, Started
from swimpool.stealing.io import Outbox
from swimpool.stealing.ledger import JobState, Ledger
from swimpool.stealing.messages import WATCHED_CHUNKS, Grant, Range
from swimpool.stealing.names import JobId
from swimpool.stealing.recovery import Recovery
from swimpool.stealing.sessions import Sessions

CRASHES_TO_FAIL = 3
DEATHS_TO_WAIT = 2
DEATHS_TO_FAIL = 8
WAIT_FOR_ABLE_PEER_S = 20.0  # once every live peer has failed to load a function
LOOK_AGAIN_S = 0.5


class Requeuer:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        ledger: Ledger,
        recovery: Recovery,
        sessions: Sessions,
        rng: Random,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._ledger = ledger
        self._recovery = recovery
        self._sessions = sessions
        self._rng = rng
        self._waiting: dict[JobId, int] = {}  # orphans that are held back, and how many calls
        self._unloadable_since: dict[bytes, float] = {}
        self._grants: dict[Member, list[Range]] = {}
        self._failed: list[Result] = []
        self.deadline = math.inf

    def poll(self, now: float) -> list[Result]:
        """Places every orphan that should run now. Returns the results of those that never will."""
        orphaned = self._recovery.orphaned
        if not orphaned and now < self.deadline:
            return []
        last_in_line = False
        if now >= self.deadline:
            others = self._ledger.pending_calls - sum(self._waiting.values())
            last_in_line = others < len(self._sessions.present())
            orphaned.update(dict.fromkeys(self._waiting, False) | orphaned)
            self.deadline = math.inf
        hop = self._recovery.holders.fresh_hop()
        for job_id, after_death in orphaned.items():
            self._waiting.pop(job_id, None)
            state = self._ledger.jobs.get(job_id)
            if state and state.job:
                watch = WATCHED_CHUNKS if after_death else 0
                for start, stop in self._orphans(job_id, state):
                    self._place(Range(state.job, start, stop, hop, watch), state, last_in_line, now)
        orphaned.clear()
        if self._waiting:
            self.deadline = min(self.deadline, now + LOOK_AGAIN_S)
        for holder, ranges in self._grants.items():
            for at in range(0, len(ranges), MAX_GRANT_RANGES):
                self._out.send(holder, Grant(tuple(ranges[at : at + MAX_GRANT_RANGES])))
        self._grants.clear()
        failed, self._failed = self._failed, []
        return failed

    def _orphans(self, job_id: JobId, state: JobState) -> Iterator[tuple[int, int]]:
        """The job's orphans, cut so that the calls of each piece have the same history."""
        edges = {edge for span in state.suspects() for edge in (span.start, span.stop)}
        for low, high in list(state.pending):
            for start, stop in self._recovery.holders.unheld(job_id, low, high):
                yield from pairwise([start, *sorted(e for e in edges if start < e < stop), stop])

    def _place(self, orphan: Range, state: JobState, last_in_line: bool, now: float) -> None:
        job = orphan.job
        crashes = [c for c in state.crashes if c.span.start == orphan.start]
        starts = [
            started
            for started in state.starts
            if started.span.start <= orphan.start < started.span.stop
            and not self._membership.is_live(started.peer)
        ]
        deaths = [s for s in starts if s.span.stop - s.span.start == 1]
        if len(crashes) >= CRASHES_TO_FAIL:
            self._fail(orphan, Outcome.LOST, _crash_report(crashes).encode())
        elif len(deaths) >= DEATHS_TO_FAIL:
            self._fail(orphan, Outcome.LOST, _death_report(deaths).encode())
        elif len(deaths) >= DEATHS_TO_WAIT and not last_in_line:
            self._hold_back(orphan)
        elif not (crashes or starts or self._ledger.benched):
            self._grant(orphan, self._out.me, now)
        elif able := self._able(job):
            me = self._out.me
            # A call that may kill its peer is kept from the script and the ledger, if it can be.
            spared = (*(c.peer for c in crashes), *([me.id] if deaths else ()))
            unhurt = [peer for peer in able if peer.id not in spared]
            choice = unhurt or able
            marked = Range(
                job,
                orphan.start,
                orphan.stop,
                orphan.hop,
                orphan.watch,
                doubt=max(len(deaths), 1 if crashes or starts else 0),
                avoid=spared if unhurt else (),
            )
            self._grant(marked, me if me in choice else self._rng.choice(choice), now)
        else:
            self._on_unloadable(orphan, now)

    def _benchings(self, job: Job) -> dict[bytes, Benched]:
        return self._ledger.benched.get(job.function, {}) | self._ledger.benched.get(job.id, {})

    def _able(self, job: Job) -> list[Member]:
        unable = self._benchings(job)
        able = [peer for peer in self._sessions.present() if peer.id not in unable]
        if able:
            self._unloadable_since.pop(job.function, None)
        return able

    def _on_unloadable(self, orphan: Range, now: float) -> None:
        job = orphan.job
        benched = self._benchings(job)[self._out.me.id]
        if not self._config.shared:
            self._fail(orphan, Outcome.RAISED, benched.error)
            del self._ledger.benched[benched.what]  # the next submit gets a fresh try
            return
        if job.function not in self._unloadable_since:
            self._unloadable_since[job.function] = now
            self._out.say(
                f"no live peer can load {job.name}; its calls wait {WAIT_FOR_ABLE_PEER_S:.0f} s "
                "for one that can, and then fail with the reason"
            )
        if now < self._unloadable_since[job.function] + WAIT_FOR_ABLE_PEER_S:
            self._hold_back(orphan)
        else:
            self._fail(orphan, Outcome.RAISED, benched.error)

    def _hold_back(self, orphan: Range) -> None:
        self._waiting[orphan.job.id] = self._waiting.get(orphan.job.id, 0) + len(orphan)

    def _grant(self, orphan: Range, holder: Member, now: float) -> None:
        self._recovery.assign(orphan.held_by(holder.id), now)
        self._grants.setdefault(holder, []).append(orphan)

    def _fail(self, orphan: Range, outcome: Outcome, body: bytes) -> None:
        me = self._out.me.id
        self._failed.append(
            Result(orphan.job.id, orphan.start, orphan.stop, outcome, body, me, 0.0)
        )


def _crash_report(crashes: list[Crashed]) -> str:
    hosts = ", ".join(dict.fromkeys(crash.host for crash in crashes))
    return f"crashed its worker {len(crashes)} times, on {hosts}. The last one {crashes[-1].how}"


def _death_report(deaths: list[Started]) -> str:
    hosts = ", ".join(dict.fromkeys(death.host for death in deaths))
    return (
        f"was running on {len(deaths)} peers when they vanished (on {hosts}), as if by SIGKILL. "
        "Does it need more memory or time than an element has?"
    )
