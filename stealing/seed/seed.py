"""One term in office. It routes between the machines that only the seed runs.

States   calling the roll, when it places no call yet, and then working. In either, the script is
         not served while it is in doubt whether this peer still leads, or while it is leaving
Inputs   its followers' reports, changes of membership, and the `Client`'s requests
Outputs  grants, acks and hints for the peers; entries for the log; results for the script; `end`

Invariant: the run ends only when all that the script has seen is safe.
"""

import math
from collections import Counter
from dataclasses import replace
from random import Random
from typing import TypeAlias

from swimpool.p2p.swim.membership import Changed, Membership, State
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.claims import End, Ending
from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.ledger.entries import (
    Aborted,
    Benched,
    Blob,
    Crashed,
    Entry,
    Job,
    Recorded,
    Result,
    SeedLeft,
    Started,
    TermBegan,
)
from swimpool.stealing.ledger.history import Duplicate, Joined, Parted, Stolen
from swimpool.stealing.ledger.state import WARNING_KEY
from swimpool.stealing.protocol.client import Described, Running
from swimpool.stealing.protocol.events import Checked, Synced
from swimpool.stealing.protocol.messages import (
    Await,
    Copied,
    Idle,
    Leadership,
    Report,
    Steal,
    WhoLeads,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.summary import Summary
from swimpool.stealing.resources import Size
from swimpool.stealing.seed.backups import Backups
from swimpool.stealing.seed.client import Client
from swimpool.stealing.seed.families import Families
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.heirs import choose_heirs
from swimpool.stealing.seed.host_health import HostHealth
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.overdue import OverdueCalls
from swimpool.stealing.seed.placement import Placement
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.seed.result_checks import ResultChecks
from swimpool.stealing.seed.script_service import ScriptService
from swimpool.stealing.seed.steal_hints import StealHints
from swimpool.stealing.seed.summarizer import Summarizer
from swimpool.stealing.settings import DURABILITY, RECOVERY


class Seed:
    Input: TypeAlias = (
        Report | Await | Synced | Checked | Copied | Idle | Steal | WhoLeads | Changed | Described
    )

    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        blobs: BlobCache,
        client: Client,
        leadership: Leadership,
        log: Log,
        rng: Random,
        now: float,
    ) -> None:
        self._out = out
        self._config = config
        self._client = client
        self.log = log
        self.ledger = ledger = log.ledger
        self.followers = followers = Followers(out, membership, leadership, config, now)
        self._recovery = recovery = Recovery(out, membership, ledger, leadership.term)
        self._health = health = HostHealth(out, log, followers, recovery.ownership, rng, now)
        self._families = families = Families(out, blobs, log, recovery)
        self._placement = Placement(
            out, config, membership, blobs, ledger, recovery, followers, health, families, rng
        )
        self._hints = StealHints(out, ledger, recovery.ownership, followers)
        self._overdue = OverdueCalls(out, ledger, recovery.ownership, followers, now)
        self._backups = Backups(
            out, membership, ledger, recovery, followers, self._hints, self._overdue
        )
        self._summarizer = Summarizer(membership, ledger, recovery.ownership, followers)
        self._appointed_version = 0
        self._end: tuple[End, int] | None = None  # and the length that must be safe first
        self._confirmed, self._leaving = True, False
        self.deadline = now

        for blob in ledger.take_blobs():
            blobs.add(blob)
        script_starts = config.has_script and not client.began_in
        log.record(TermBegan(leadership.term, out.me.id, script_starts))
        self._checks = ResultChecks(client, log, leadership.term)
        self._service = ScriptService(
            out, client, blobs, log, recovery, followers, health, families, self._checks
        )
        keeps_dying = ledger.script_deaths >= RECOVERY.script_deaths_to_fail
        if script_starts and keeps_dying and not config.interactive:
            reason = (
                f"the script died at the same point under {ledger.script_deaths} seeds in a row. "
                "Does it crash there, or need more memory or time than an element has?"
            )
            self._end = End(Ending.FAILED, reason), log.length
        elif script_starts:
            out.emit(client.begin(leadership, ledger, interactive=config.interactive))

    def handle(self, event: Input, sender: Member, now: float) -> None:
        match event:
            case Report():
                self._on_report(sender, event, now)
            case Await():
                self._families.on_await(event, sender, now)
            case Synced():
                self.log.on_synced(event.term)
            case Checked():
                self._checks.on_checked(event)
            case Copied():
                self.log.on_copied(sender.id, event, now)
            case Idle():
                self._hints.on_idle(sender, event.capacity)
            case Steal():
                self._hints.on_steal(sender.id)
            case WhoLeads():
                self.followers.send_roll_call(sender, event.session)
            case Changed():
                self._backups.on_changed(event)
                if event.state >= State.DEAD:
                    self._on_death(event.member, event.state, now)
                else:
                    self.followers.on_alive(event.member, now)
            case Described():
                self._overdue.describe(event)

    def poll(self, now: float) -> None:
        followers, log, client = self.followers, self.log, self._client
        serving = self._confirmed and not self._leaving
        for silent in self._recovery.poll(now):
            followers.lapse(silent, now)  # so that its calls go elsewhere
        if serving:
            self._service.serve(now)
            self._checks.poll(now)
        if (finish := client.finish) and not self._end:
            self._end = End(finish.how, finish.reason, client.began_in), log.length
        calling_roll = followers.calling_roll
        self._backups.poll(now)
        if not calling_roll:
            self._health.poll(now)
            for result in self._placement.poll(now):
                self._accept(result, self._out.me)
        if serving:
            self._service.flush()
        self._families.flush()
        if now >= log.deadline:
            for heir in log.silent_heirs(now):
                followers.lapse(heir, now)
        if self._appointed_version != followers.version:
            self._appoint(now)
        self._hints.poll(now)
        self._overdue.poll(now)
        if self._end or self._leaving:
            log.hurry()
        log.poll(now)
        # While the script is behind, no result is called safe. Peers then pause, and it catches up.
        safe = -1 if client.congested else log.safe
        followers.poll(safe, self.ledger.loss_rate.between_losses_s, now)
        self.deadline = min(
            math.inf if calling_roll else min(self._health.deadline, self._placement.deadline),
            self._service.deadline if serving else math.inf,
            self._recovery.deadline,
            self._hints.deadline,
            self._backups.deadline,
            self._overdue.deadline,
            log.deadline,
            followers.deadline,
        )
        if calling_roll and not followers.calling_roll:
            self.poll(now)

    def summarize(self, now: float) -> Summary:
        waiting, warnings = self._placement.reasons(), self._health.warnings()
        summary = self._summarizer.summarize(waiting, warnings, self._overdue, now)
        parents, depth = self._families.shape()
        return replace(summary, parents=parents, depth=depth)

    def backlog(self, now: float) -> dict[Size, int]:
        return self._summarizer.backlog(now)

    # For the election and the shutdown.

    @property
    def leadership(self) -> Leadership:
        return self.followers.leadership

    @property
    def end(self) -> End | None:
        """How the run should end, once the script is done and all that it saw is safe."""
        return self._end[0] if self._end and self.log.safe >= self._end[1] else None

    @property
    def all_safe(self) -> bool:
        return self.log.safe == self.log.length

    @property
    def has_successor(self) -> bool:
        """Whether a peer with a script could take over now, and miss nothing."""
        return any(map(self.log.could_pass_to, self.followers.with_script()))

    @property
    def stuck_since(self) -> float:
        return self._placement.stuck_since

    @property
    def out_of_time_since(self) -> float:
        return self._placement.out_of_time_since

    def set_confirmed(self, confirmed: bool) -> None:
        """False from a suspension until the run directory shows that this peer still leads."""
        self._confirmed = confirmed

    def begin_leaving(self, warned: bool) -> None:
        """What the script asks for while it is being torn down must reach nobody."""
        self._leaving = True
        self.log.record(SeedLeft(warned))

    def dismiss(self) -> None:
        self._service.dismiss()
        self._overdue.tell(())

    def _on_report(self, sender: Member, report: Report, now: float) -> None:
        if not self.followers.admit(sender, report, now):
            return
        if report.info:
            self._recovery.on_session(sender.id, now)
            self.log.record(Joined(sender, report.info.workers, report.info.capacity.time_s))
        elif report.moves:
            self._record_steals(sender, report)
        done_before, spawned = self.ledger.done_calls, frozenset(report.spawned)
        self._recovery.on_report(sender.id, [m for m in report.moves if m.job not in spawned], now)
        for entry in report.entries:
            if self._config.shared:
                self._health.on_entry(entry, now)
            if type(entry) is Result:
                self._accept(entry, sender)
            elif type(entry) is Job:
                self._families.on_job(entry, sender, entry.id in spawned, now)
            elif type(entry) is Blob:
                self._families.on_blob(entry)
            elif type(entry) is Aborted:
                self._families.abort(entry.span)
            elif self.log.record(entry):
                self._tell_of(entry, sender)
        if spawned:  # only now is it known whether they are needed
            self._recovery.on_report(sender.id, [m for m in report.moves if m.job in spawned], now)
        self._health.on_paused(sender, report.paused, now)
        self._recovery.on_disowned(report.disowned)
        if report.awaited and (report.entries or self.followers.has_unsafe_reports(sender.id)):
            self.log.hurry()
        elif report.entries and sender.id == self._out.me.id:
            self.log.hurry(DURABILITY.own_sync_gap_s)
        self.followers.on_logged(sender.id, self.ledger.done_calls - done_before, self.log.length)

    def _on_death(self, member: Member, state: State, now: float) -> None:
        session = self.followers.open.get(member.id)
        if session and session.lapsed_at is None:
            fate = "has left" if state is State.LEFT else "is lost"
            if state is not State.LEFT or not self._config.is_client:  # its peers come and go
                self._out.say(f"peer {member} {fate}; any calls that it held go to the others")
            self.log.record(Parted(member.id, state is State.LEFT))
        self._hints.discard(member.id)
        self.followers.lapse(member.id, now)
        self._recovery.on_death(member.id, now)

    def _accept(self, result: Result, sender: Member) -> None:
        ledger, calls = self.ledger, result.stop - result.start
        done_before = ledger.done_calls
        if self.log.record(result):
            self._families.on_accepted(ledger.jobs[result.job], sender)
            ledger.take_results(result.job, self._service.offer, start=-1)
        elif ledger.undone(result.job, result.start, result.stop):
            return  # it has been voided, and tells nothing of who holds its call now
        if repeated := calls - (ledger.done_calls - done_before):
            seconds = result.seconds * repeated / calls
            self.log.record(
                Duplicate(result.job, result.peer, repeated, seconds, result.start, result.ended_s)
            )
        self._recovery.on_result(result, sender.id)

    def _record_steals(self, victim: Member, report: Report) -> None:
        stolen: Counter[PeerId] = Counter()
        for move in report.moves:
            if move.holder != victim.id:
                stolen[move.holder] += move.stop - move.start
        for thief, calls in stolen.items():
            self.log.record(Stolen(victim.id, thief, calls))

    def _tell_of(self, entry: Entry, sender: Member) -> None:
        match entry:
            case Started(span) if span.stop - span.start == 1 and span.job in self._client.wants:
                self._out.emit(Running(span))
            case Crashed() if self._config.shared:
                self._out.say(f"a worker on {entry.host} {entry.how.splitlines()[0]}")
            case Recorded(key, text) if key.startswith(WARNING_KEY):
                # A worker's warning is in its own peer's log, which a client's user does not see.
                if self._config.is_client and sender.id != self._out.me.id:
                    self._out.say(f"warning: {text.decode(errors='replace')}")
            case Benched():
                self._out.say(
                    f"peer {entry.peer.hex()[:6]} on {entry.host} cannot load a function or its "
                    "arguments, and leaves those calls to others; its log has the traceback"
                )

    def _appoint(self, now: float) -> None:
        followers, current = self.followers, self.leadership.heirs
        self._appointed_version = followers.version
        count = self._config.replicas - 1
        heirs = choose_heirs(self._out.me, followers.open.values(), current, count)
        chosen = tuple(heir.id for heir in heirs)
        script_follows = any(peer != self._out.me.id for peer in followers.with_script())
        if (chosen, script_follows) != (current, self.leadership.script_follows):
            followers.announce_heirs(chosen, script_follows)
            self.log.appoint(heirs, now)
