"""Decides where orphans run. New calls are orphans too, since nobody holds them yet.

The first rule that applies:

    it has crashed too many workers, or killed too many peers   it fails
    it has killed several peers, and is no call's child         it waits until few calls are left
    no live peer can run it                                     it is held back, or fails
    it has gone wrong before                                    it goes to another host or peer
    only some peers can run it, or the seed has no workers      it is dealt out among them
    otherwise                                                   it goes into the seed's own queue,
                                                                or see `_home`

Invariant: each orphan is granted to exactly one peer, or failed, or looked at again soon.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from random import Random

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.deque import MAX_GRANT_RANGES
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Crashed, Job, Outcome, Result, Started
from swimpool.stealing.ledger.job_state import JobState
from swimpool.stealing.ledger.saves import Saves
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.messages import Grant
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.ranges import WATCHED_CHUNKS, Range
from swimpool.stealing.resources import PLAIN, host_key
from swimpool.stealing.seed.eligibility import Eligibility
from swimpool.stealing.seed.families import Families
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.held_back import HeldBack
from swimpool.stealing.seed.host_health import HostHealth
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.settings import CHECKPOINTS, HEALTH, RECOVERY

MAX_DEALT = 32  # peers, for one range
MAX_AVOIDED_HOSTS = 128


class Placement:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        blobs: BlobCache,
        ledger: Ledger,
        recovery: Recovery,
        followers: Followers,
        health: HostHealth,
        families: Families,
        rng: Random,
    ) -> None:
        self._out = out
        self._works_here = config.workers > 0
        self._membership = membership
        self._blobs = blobs
        self._ledger = ledger
        self._recovery = recovery
        self._followers = followers
        self._health = health
        self._families = families
        self._rng = rng
        self._held_back = HeldBack()
        self._withdrawals = 0  # of the ledger's, at the last look
        # Jobs that have lost a holder. Their starts are recorded first, whenever they are placed.
        self._watched: set[JobId] = set()
        self._present = 0
        self._eligibility = Eligibility(out, config, ledger, followers)
        self.out_of_time_since = math.inf  # no live peer has had time for any pending call
        self.stuck_since = math.inf  # every pending call has been held back, or some child has
        self._grants: dict[Member, list[Range]] = {}
        self._failed: list[Result] = []
        self.deadline = math.inf

    def poll(self, now: float) -> list[Result]:
        """Places every orphan that should run now. Returns the results of those that never will."""
        orphaned = self._recovery.take_orphans()
        if not orphaned and now < self.deadline:
            return []
        ledger, held_back = self._ledger, self._held_back
        self._present = self._followers.count_present()
        looks_again = now >= self.deadline
        few_calls_left = looks_again and ledger.pending_calls - held_back.calls < self._present
        hop = self._recovery.ownership.fresh_hop()
        place = partial(self._place_job, hop=hop, few_calls_left=few_calls_left, now=now)
        for job_id, after_death in orphaned.items():
            held_back.discard(job_id)
            if after_death:
                self._watched.add(job_id)
        if looks_again:
            held_back.look_again(place, at_all=self._withdrawals != ledger.withdrawals)
            self._withdrawals, self.deadline = ledger.withdrawals, math.inf
        for job_id in orphaned:
            place(job_id)
        if looks_again:
            self._eligibility.forget_reasons(before=now)
        if len(self._watched) > 2 * len(ledger.jobs):
            self._watched &= ledger.jobs.keys()
        if held_back.calls:
            self.deadline = min(self.deadline, now + RECOVERY.look_again_s)
        stuck = 0 < held_back.calls == ledger.pending_calls
        all_late = stuck and held_back.calls_short_of_time == held_back.calls
        self.out_of_time_since = min(self.out_of_time_since, now) if all_late else math.inf
        stuck = stuck or any(map(self._holds_up_parent, held_back.children))
        self.stuck_since = min(self.stuck_since, now) if stuck else math.inf
        for holder, ranges in self._grants.items():
            for at in range(0, len(ranges), MAX_GRANT_RANGES):
                self._out.send(holder, Grant(tuple(ranges[at : at + MAX_GRANT_RANGES])))
        self._grants.clear()
        failed, self._failed = self._failed, []
        return failed

    def reasons(self) -> list[str]:
        """Why calls are held back."""
        return self._eligibility.reasons()

    def _place_job(self, job_id: JobId, hop: int, few_calls_left: bool, now: float) -> None:
        self._held_back.discard(job_id)
        state = self._ledger.jobs.get(job_id)
        if state and state.job:
            watch = WATCHED_CHUNKS if job_id in self._watched else 0
            has_children = bool(watch) or self._families.has_children(state.job)
            for start, stop in self._orphans(job_id, state):
                orphan = Range(state.job, start, stop, hop, watch, has_children=has_children)
                self._place(orphan, state, few_calls_left, now)

    def _holds_up_parent(self, job: JobId) -> bool:
        return any(self._families.peers_waiting_for(job))

    def _home(self, job: Job) -> Member:
        """The peer that queues its calls, unless something speaks against that.

        In a large run, lost calls go elsewhere, or they would keep thieves coming to the seed.
        """
        for peer in self._families.peers_waiting_for(job.id) if job.origin else ():
            if (session := self._followers.open.get(peer.id)) and session.takes_calls:
                return peer
        if job.id in self._watched and not self._followers.is_small_run:
            return self._followers.likeliest_alive() or self._out.me
        return self._out.me

    def _orphans(self, job_id: JobId, state: JobState) -> Iterator[tuple[int, int]]:
        """The job's orphans, cut so that the calls of each piece have the same history."""
        edges = {edge for span in state.with_history() for edge in (span.start, span.stop)}
        for low, high in list(state.pending):
            for start, stop in self._recovery.ownership.unheld(job_id, low, high):
                yield from pairwise([start, *sorted(e for e in edges if start < e < stop), stop])

    def _place(self, orphan: Range, state: JobState, few_calls_left: bool, now: float) -> None:
        job = orphan.job
        crashes = [c for c in state.crashes if c.span.start == orphan.start]
        starts = [
            started
            for started in state.starts
            if started.span.start <= orphan.start < started.span.stop
            and not self._membership.is_live(started.peer)
        ]
        deaths = [s for s in starts if s.span.stop - s.span.start == 1]
        if state.remembered and (remembered := state.remembered.get(orphan.start)):
            orphan = replace(orphan, remembered=tuple(remembered.values()))
        futile = crashes
        if saves := state.saves.get(orphan.start):  # the attempt that advanced does not count
            deaths = [death for death in deaths if death.peer != saves.advanced_on]
            futile = crashes[1:] if crashes and crashes[0].peer == saves.advanced_on else crashes
            orphan = self._with_states(orphan, saves, len(futile))
        if len(futile) >= RECOVERY.crashes_to_fail:
            self._fail(orphan, Outcome.LOST, _crash_report(futile).encode())
        elif len(deaths) >= RECOVERY.deaths_to_fail:
            if self._may_yet_answer(deaths, now):
                self._hold_back(orphan)
            else:
                self._fail(orphan, Outcome.LOST, _death_report(deaths).encode())
        elif self._must_wait(job, len(deaths), few_calls_left):
            self._hold_back(orphan)
        elif not (crashes or starts or self._is_choosy(job, state)):
            self._grant(orphan, self._home(job), now)
        elif not (able := self._eligibility.able(job, now)):
            if failure := self._eligibility.verdict(job, now):
                self._fail(orphan, failure.outcome, failure.body)
            else:
                is_late = self._eligibility.lacks_only_time(job, now)
                self._held_back.add(job, len(orphan), lacks_only_time=is_late)
        else:
            orphan, able = self._narrow(orphan, state, able, now)
            if not able:
                self._hold_back(orphan)
            elif crashes or starts or orphan.start in state.retries:
                strikes = max(len(deaths), 1 if crashes or starts else 0)
                self._repeat(replace(orphan, strikes=strikes), state, able, bool(deaths), now)
            else:
                self._deal(orphan, able, now)

    def _may_yet_answer(self, deaths: list[Started], now: float) -> bool:
        """A seed that has just joined the run cannot tell a live stranger from a dead one."""
        followers = self._followers
        is_new = now < followers.wait_ends_at(followers.began_at, RECOVERY.stranger_s)
        return is_new and any(self._membership.state(death.peer) is None for death in deaths)

    def _must_wait(self, job: Job, deaths: int, few_calls_left: bool) -> bool:
        if job.parent:  # its parent's peer is asked for those that this seed lacks
            return bool(self._blobs.missing(job.blobs))
        return deaths >= RECOVERY.deaths_to_wait and not few_calls_left

    def _with_states(self, orphan: Range, saves: Saves, futile_crashes: int) -> Range:
        """A state that has led only to crashes gives way to the one before."""
        distrusted = saves.steps if futile_crashes >= CHECKPOINTS.crashes_to_step_back else 0
        states = saves.states(distrusted)
        for blob in states:
            self._blobs.add(blob)
        return replace(orphan, states=tuple(blob.id for blob in states), distrusted=distrusted)

    def _is_choosy(self, job: Job, state: JobState) -> bool:
        """Whether some peers may not take its calls."""
        return not self._works_here or bool(
            job.needs or state.refusals or self._ledger.benched or self._health.restricts(job.name)
        )

    def _narrow(
        self, orphan: Range, state: JobState, able: list[Member], now: float
    ) -> tuple[Range, list[Member]]:
        """Leaves out the peers that cannot load the arguments, and those where calls keep failing.

        The range comes back marked, so that they do not steal it. With no peer left, it waits.
        """
        job, health = orphan.job, self._health
        allowed = health.not_set_aside(job.name, able)
        able = allowed or able
        refusers = tuple(refused.peer for refused in state.refusals.get(orphan.start, ()))
        unable = {*refusers, *self._ledger.benched.get(job.id, ())}
        untried = [peer for peer in able if peer.id not in unable]
        if untried and len(refusers) < RECOVERY.refusals_to_fail:  # newcomers may never run out
            orphan, able = replace(orphan, avoid=refusers) if refusers else orphan, untried
            if refusers and allowed and not health.unpaused(job.name, able):
                return replace(orphan, trial=True), able  # as a trial, so that they stay paused
        elif self._eligibility.waits_for_arguments(job, now):
            return orphan, []
        else:  # each call is tried once more, so that only the bad ones fail, with their own error
            proven = health.proven_hosts(job.name)
            unproven = {peer.host for peer in able} - proven
            orphan, able = _keep_from_hosts(replace(orphan, last_try=True), able, unproven)
        if not (able := health.choose_or_resume(job.name, able, now)):
            self._eligibility.explain(
                (job.name, "hosts"),
                f"calls of {job.name} keep failing on every host that could run them; they wait up "
                f"to {HEALTH.sound_host_s:.0f} s for another, and then run there all the same",
                now,
            )
        return orphan, able

    def _repeat(
        self, orphan: Range, state: JobState, able: list[Member], deadly: bool, now: float
    ) -> None:
        """Keeps a call from the hosts where it has failed, or failing that from the peers."""
        me, home, hosts = self._out.me, self._home(orphan.job), self._ledger.hosts
        hurt = [failure.peer for failure in state.failures(orphan.start)]
        if hurt:
            orphan, able = _keep_from_hosts(orphan, able, {hosts[p] for p in hurt if p in hosts})
            orphan, able = _keep_from_hosts(
                orphan, able, self._health.doubtful_hosts(orphan.job.name)
            )
        # A call that may kill its peer is kept from the script and the ledger, if it can be.
        spared = (*dict.fromkeys(hurt), *([me.id] if deadly else ()))
        if unhurt := [peer for peer in able if peer.id not in spared]:
            orphan, able = replace(orphan, avoid=(*orphan.avoid, *spared)), unhurt
        marked = replace(orphan, attempts=len(state.retries.get(orphan.start, ())))
        self._grant(marked, home if home in able else self._rng.choice(able), now)

    def _deal(self, orphan: Range, able: list[Member], now: float) -> None:
        """Splits the calls among the peers that can run them, which thieves might never find."""
        home = self._home(orphan.job)
        if home in able and (orphan.job.size == PLAIN or len(able) == self._present):
            self._grant(orphan, home, now)
            return
        if hosts := orphan.job.needs and orphan.job.needs.hosts:
            able = [peer for peer in able if host_key(peer.host) in hosts] or able
        holders = self._rng.sample(able, min(len(able), len(orphan), MAX_DEALT))
        edges = [orphan.start + len(orphan) * at // len(holders) for at in range(len(holders) + 1)]
        for holder, (start, stop) in zip(holders, pairwise(edges), strict=True):
            self._grant(orphan.part(start, stop), holder, now)

    def _hold_back(self, orphan: Range) -> None:
        self._held_back.add(orphan.job, len(orphan))

    def _grant(self, orphan: Range, holder: Member, now: float) -> None:
        self._recovery.assign(orphan.held_by(holder.id), now)
        self._grants.setdefault(holder, []).append(orphan)

    def _fail(self, orphan: Range, outcome: Outcome, body: bytes) -> None:
        me = self._out.me.id
        self._failed.append(
            Result(orphan.job.id, orphan.start, orphan.stop, outcome, body, me, 0.0)
        )


def _keep_from_hosts(
    orphan: Range, able: list[Member], hosts: set[str]
) -> tuple[Range, list[Member]]:
    """Changes nothing if all the peers are on these hosts."""
    if elsewhere := [peer for peer in able if peer.host not in hosts]:
        keys = sorted({*orphan.avoid_hosts, *map(host_key, hosts)})
        return replace(orphan, avoid_hosts=tuple(keys[:MAX_AVOIDED_HOSTS])), elsewhere
    return orphan, able


def _crash_report(crashes: list[Crashed]) -> str:
    hosts = ", ".join(dict.fromkeys(crash.host for crash in crashes))
    return f"crashed its worker {len(crashes)} times, on {hosts}. The last one {crashes[-1].how}"


def _death_report(deaths: list[Started]) -> str:
    hosts = ", ".join(dict.fromkeys(death.host for death in deaths))
    return (
        f"was running on {len(deaths)} peers when they vanished (on {hosts}), as if by SIGKILL. "
        "Does it need more memory or time than an element has?"
    )
