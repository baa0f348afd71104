"""One term in office. It routes between the machines that only the seed runs."""

from collections import Counter
from dataclasses import replace
from random import Random

from swimpool.p2p.swim.membership import Membership, State
from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.claims import End, Ending
from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.ledger.entries import Benched, Crashed, Entry, Result, Started, TermBegan
from swimpool.stealing.ledger.history import Duplicate, Joined, Parted, Stolen
from swimpool.stealing.protocol.client import Running
from swimpool.stealing.protocol.messages import Leadership, Report
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.clients import Client, ClientServer
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.heirs import choose_heirs
from swimpool.stealing.seed.host_health import HostHealth
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.placement import Placement
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.seed.steal_hints import StealHints

SCRIPT_DEATHS_TO_FAIL = 5


class Seed:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        blobs: BlobCache,
        desk: Client,
        office: Leadership,
        journal: Log,
        rng: Random,
        now: float,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._desk = desk
        self.journal = journal
        self.ledger = ledger = journal.ledger
        self.sessions = Followers(out, membership, office, config.time_limit_s, now)
        self.recovery = Recovery(out, membership, ledger, office.term)
        self.health = HostHealth(out, journal, self.sessions, self.recovery.holders, rng, now)
        self.requeuer = Placement(
            out, config, membership, ledger, self.recovery, self.sessions, self.health, rng
        )
        self.tipster = StealHints(out, ledger, self.recovery.holders, self.sessions)
        self._appointed_version = 0
        self._end: tuple[End, int] | None = None  # and the length that must be safe first
        self.confirmed = True  # false from a suspension until the run directory has been read
        self.deadline = now

        for blob in ledger.take_blobs():
            blobs.add(blob)
        self.recovery.orphaned = {job: True for job, state in ledger.jobs.items() if state.pending}
        script_starts = not desk.began_in
        journal.record(TermBegan(office.term, out.me.id, script_starts))
        self.clerk = ClientServer(
            out, desk, blobs, journal, self.recovery, self.sessions, self.health
        )
        if script_starts and ledger.script_deaths >= SCRIPT_DEATHS_TO_FAIL:
            reason = (
                f"the script died at the same point under {ledger.script_deaths} seeds in a row. "
                "Does it crash there, or need more memory or time than an element has?"
            )
            self._end = End(Ending.FAILED, reason), journal.length
        elif script_starts:
            out.emit(desk.begin(office.term, office.launch.id, ledger))

    @property
    def office(self) -> Leadership:
        return self.sessions.office

    @property
    def end(self) -> End | None:
        """How the run should end, once the script is done and all that it saw is safe."""
        return self._end[0] if self._end and self.journal.safe >= self._end[1] else None

    def launches(self) -> list[str]:
        """Those that have sent peers to this term."""
        return [s.card.launch for s in self.sessions.open.values() if s.card and s.card.launch]

    def raise_term(self, term: int) -> None:
        self.sessions.office = replace(self.office, term=term)
        self.sessions.call_everyone()

    def on_report(self, sender: Member, report: Report, now: float) -> None:
        session = self.sessions.admit(sender, report, now)
        if session is None:
            return
        if report.card:
            self.recovery.on_session(sender.id, now)
            self.journal.record(Joined(sender, report.card.workers, report.card.room.time_s))
        elif report.moves:
            self._chronicle_thefts(sender, report)
        self.recovery.on_report(sender.id, report.moves, now)
        for entry in report.entries:
            if self._config.shared:
                self.health.on_entry(entry, now)
            if type(entry) is Result:
                session.done_calls += self._accept(entry, sender)
            else:
                self._note(entry)
        self.health.on_paused(sender, report.paused, now)
        self.recovery.on_disowned(report.disowned)
        self.sessions.safe_at(self.journal.length, session)

    def on_death(self, member: Member, state: State, now: float) -> None:
        session = self.sessions.open.get(member.id)
        if session and session.lapsed_at is None:
            fate = "has left" if state is State.LEFT else "is lost"
            self._out.say(f"peer {member} {fate}; any calls that it held go to the others")
            self.journal.append(Parted(member.id, state is State.LEFT))
        self.tipster.discard(member.id)
        self.sessions.lapse(member.id, now)
        self.recovery.on_death(member.id, now)

    def poll(self, now: float) -> None:
        sessions, journal = self.sessions, self.journal
        self.recovery.poll(now)
        while self.recovery.unreachable:  # or it might be given the same calls again
            sessions.lapse(self.recovery.unreachable.pop(), now)
        if self.confirmed:
            self.clerk.serve(now)
        if self._desk.finish and not self._end:
            finish = self._desk.finish
            self._end = End(finish.how, finish.reason, self._desk.began_in), journal.length
        if not sessions.calling_roll:
            self.health.poll(now)
            for result in self.requeuer.poll(now):
                self._accept(result, self._out.me)
        if self.confirmed:
            self.clerk.flush()
        if now >= journal.deadline:
            for heir in journal.silent_heirs(now):
                sessions.lapse(heir, now)
        if self._appointed_version != sessions.version:
            self._appoint(now)
        self.tipster.poll(now)
        journal.poll(now)
        calling_roll = sessions.calling_roll
        # Peers whose results are not yet called safe soon pause, and so the script catches up.
        sessions.poll(-1 if self._desk.congested else journal.safe, now)
        self.deadline = min(
            self.recovery.deadline,
            self.requeuer.deadline,
            journal.deadline,
            sessions.deadline,
            self.tipster.deadline,
        )
        if not calling_roll:
            self.deadline = min(self.deadline, self.health.deadline)
        if self.confirmed:
            self.deadline = min(self.deadline, self.clerk.deadline)
        if calling_roll and not sessions.calling_roll:
            self.poll(now)

    def _accept(self, result: Result, sender: Member) -> int:
        """Returns for how many calls the result was the first."""
        calls = 0
        if accepted := self.ledger.accept(result):
            calls = sum(stop - start for start, stop in accepted.parts)
            self.journal.append(result)
            state = self.ledger.jobs[result.job]
            if not self.clerk.offer(accepted):
                state.undelivered.append(accepted)
        if repeated := result.stop - result.start - calls:
            seconds = result.seconds * repeated / (result.stop - result.start)
            self.journal.append(
                Duplicate(result.job, result.peer, repeated, seconds, result.start, result.ended_s)
            )
        self.recovery.on_result(result, sender.id)
        return calls

    def _chronicle_thefts(self, victim: Member, report: Report) -> None:
        loot: Counter[PeerId] = Counter()
        for move in report.moves:
            if move.holder != victim.id:
                loot[move.holder] += move.stop - move.start
        for thief, calls in loot.items():
            self.journal.append(Stolen(victim.id, thief, calls))

    def _note(self, entry: Entry) -> None:
        if not self.journal.record(entry):
            return
        match entry:
            case Started(span) if span.stop - span.start == 1 and span.job in self._desk.wants:
                self._out.emit(Running(span))
            case Crashed() if self._config.shared:
                self._out.say(f"a worker on {entry.host} {entry.how.splitlines()[0]}")
            case Benched() if self._config.shared:
                self._out.say(
                    f"peer {entry.peer.hex()[:6]} on {entry.host} cannot load a function or its "
                    "arguments, and leaves those calls to others; its log has the traceback"
                )

    def _appoint(self, now: float) -> None:
        sessions = self.sessions
        self._appointed_version = sessions.version
        count = self._config.replicas - 1
        heirs = choose_heirs(self._out.me, sessions.open.values(), self.office.heirs, count)
        if tuple(heir.id for heir in heirs) != self.office.heirs:
            sessions.office = replace(self.office, heirs=tuple(heir.id for heir in heirs))
            for member in sessions.present():
                self._out.send(member, self.office)
            self.journal.appoint(heirs, now)
