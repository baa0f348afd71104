"""Takes a peer into office and out of it, as the election of its kind of run decides."""

import math
from dataclasses import replace
from random import Random

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member, StreamLost
from swimpool.stealing.claims import End, ExitReason
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.election.contest import ContestElection
from swimpool.stealing.election.disk_watchdog import DiskWatchdog
from swimpool.stealing.election.lease import LeaseElection, Reading
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.follower.follower import Follower
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.events import LedgerRead, TermRead
from swimpool.stealing.protocol.messages import (
    Contest,
    Ended,
    Leadership,
    RollCall,
    Vacant,
    Verdict,
    WhoLeads,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.clients import Client
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.seed import Seed

END_RELAYS = 3  # with no run directory to read, a peer that misses the end would run it again


class Roles:
    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        allegiance: LeaderView,
        follower: Follower,
        blobs: BlobCache,
        rng: Random,
        now: float,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._allegiance = allegiance
        self._follower = follower
        self._blobs = blobs
        self._rng = rng
        self._on_disk = config.storage is Storage.DIRECTORY
        self._directory = LeaseElection(out, config, membership, allegiance)
        self._open = ContestElection(out, membership, allegiance, now)
        self._last_term = 0  # that this peer held
        self._ledger_read: LedgerRead | None = None
        self.desk = Client()
        self.disk = DiskWatchdog()
        self.seed: Seed | None = None
        self.deadline = now
        if not config.shared:
            self._take_office(Leadership(1, out.me, config.launch), Ledger(forgetful=True), now)

    def poll(self, now: float) -> None:
        self.deadline = math.inf
        read, self._ledger_read, held = self._ledger_read, None, self._directory.held
        if read and held and held.term == read.term:
            self._take_office(Leadership(held.term, self._out.me, held.launch), read.ledger, now)
        if seed := self.seed:
            if end := seed.end:
                self._end_run(seed, end)
        elif not self._on_disk:
            self.deadline = self._open.claim_at()
            if now >= self.deadline:
                self._claim_openly(now)
        if self._on_disk:
            self._directory.fit_to_lead = now < self.disk.stuck_at
            if not self._directory.fit_to_lead:
                self._stand_aside(now)
            self._directory.stuck_since = self.seed.requeuer.stuck_since if self.seed else math.inf
            self._directory.poll(now)
            self.deadline = self._directory.deadline

    def on_wake(self) -> None:
        """Another may have taken over. The script hears nothing until that is known."""
        if self._on_disk and self.seed:
            self.seed.confirmed = False
            self._directory.check_soon()

    def on_lost(self, lost: StreamLost) -> None:
        self._directory.on_lost(lost)

    def on_term_read(self, read: TermRead, now: float) -> Reading:
        reading = self._directory.on_read(read, now)
        if reading is Reading.DEPOSED:
            self._leave_office()
        elif reading is Reading.STILL_SEED and self.seed:
            self.seed.confirmed = True
        elif reading is Reading.ENDED_HERE and read.claim and read.claim.end:
            self._announce(Ended(read.claim.launch.id, read.claim.end))
        return reading

    def on_ledger_read(self, read: LedgerRead) -> None:
        """The term begins at the next poll, unless the same batch of events ends the script."""
        self._ledger_read = read

    def on_office(self, sender: Member, message: Leadership | RollCall, now: float) -> None:
        office = message if isinstance(message, Leadership) else message.office
        allegiance, mine = self._allegiance, office.seed.id == self._out.me.id
        if mine and sender.id != self._out.me.id:
            return  # we know best whether we are the seed
        if mine:
            if not self.seed or self.seed.office.term != office.term:
                return
            allegiance.switch(office, True, now)
        elif self.seed and not self._on_disk:
            self._follower.introduce(office.seed, now)
            self._open.challenge(self.seed, office.seed)
            return
        elif not allegiance.offer(office, True, now):
            if isinstance(message, RollCall) and allegiance.office and allegiance.adopted:
                self._out.send(sender, allegiance.office)
            return
        elif self._directory.held:
            self._directory.resign()
            self._leave_office()
        if isinstance(message, RollCall):
            self._follower.on_roll_call(message, now)

    def on_who_leads(self, sender: Member, question: WhoLeads) -> None:
        if self.seed:
            self.seed.sessions.call(sender, question.session)
        else:
            self.redirect(sender)

    def redirect(self, sender: Member) -> None:
        """Answers a peer that takes this one for the seed, or may do."""
        office = self._allegiance.office
        if self._last_term:
            self._out.send(sender, Vacant(self._last_term))
        if office and self._allegiance.adopted and office.seed.id != self._out.me.id:
            self._out.send(sender, office)

    def on_contest(self, sender: Member, message: Contest | Verdict, now: float) -> None:
        if not self.seed:
            self.redirect(sender)
            return
        if isinstance(message, Contest):
            stays = self._open.on_contest(self.seed, message)
        else:
            stays = self._open.on_verdict(self.seed, message)
        if not stays:
            self._leave_office()
            self._allegiance.switch(message.office, True, now)

    def on_ended(self, ended: Ended) -> None:
        office, live = self._allegiance.office, self._membership.live
        if not self._on_disk:
            for member in self._rng.sample(live, min(END_RELAYS, len(live))):
                self._out.send(member, ended)
        elif not (office and self._allegiance.adopted and office.launch.id == ended.launch):
            return
        self._out.emit(Exit(ExitReason.DISMISSED, ended.end))

    def resign(self, now: float) -> None:
        """Gives up the term, so that the next seed need not wait."""
        seed = self.seed
        self._last_term = max(self._last_term, self._directory.resign())
        self._leave_office(quietly=True)
        self._allegiance.on_vacant(self._out.me, Vacant(self._last_term), now)
        for member in seed.sessions.present() if seed else ():
            self._out.send(member, Vacant(self._last_term))

    def _stand_aside(self, now: float) -> None:
        if self._directory.held:
            self._out.say(
                "the run directory has not answered for minutes, so this peer gives up being the "
                "seed. The run goes on as soon as any peer can write there."
            )
        self.resign(now)

    def _claim_openly(self, now: float) -> None:
        last, replica, ledger = self._allegiance.office, self._follower.replica, Ledger()
        ledger.replay(replica.entries)
        launch = last.launch if last else self._config.launch
        office = Leadership(last.term + 1 if last else 1, self._out.me, launch)
        inherited = replace(office, parent_log=replica.log, inherited=len(replica.entries))
        self._take_office(inherited, ledger, now)

    def _take_office(self, office: Leadership, ledger: Ledger, now: float) -> None:
        office = replace(office, log=self._rng.getrandbits(63) + 1)
        replica = self._follower.replica
        start = [] if self._on_disk else replica.entries
        journal = Log(self._out, self._config.storage, office.term, office.log, ledger, start)
        if self._on_disk:
            for entry in replica.entries:  # what the last seed's disk had not taken
                journal.record(entry)
        replica.keep(office.log, 0, [])
        self._allegiance.switch(office, True, now)
        if self._config.shared and not self._config.quiet:
            self._out.say(_inauguration(office, ledger))
        self.seed = Seed(
            self._out,
            self._config,
            self._membership,
            self._blobs,
            self.desk,
            office,
            journal,
            self._rng,
            now,
        )

    def _leave_office(self, *, quietly: bool = False) -> None:
        seed, self.seed = self.seed, None
        if seed:
            self._last_term = seed.office.term
            seed.clerk.dismiss()
            if not self._on_disk:
                self._follower.replica.keep(seed.office.log, 0, seed.journal.entries)
            if not quietly:
                self._out.say("another peer is the seed now. This one works on; its script waits.")

    def _end_run(self, seed: Seed, end: End) -> None:
        if self._on_disk:
            self._directory.end_run(end, seed.launches())
        else:
            self._announce(Ended(seed.office.launch.id, end))

    def _announce(self, ended: Ended) -> None:
        for member in self._membership.live:
            self._out.send(member, ended)
        here = ended.end.output_term == self.desk.began_in != 0
        self._out.emit(Exit(ExitReason.ENDED_HERE if here else ExitReason.DISMISSED, ended.end))


def _inauguration(office: Leadership, ledger: Ledger) -> str:
    line = f"peer {office.seed} is the seed (term {office.term})"
    if ledger.done_calls or ledger.pending_calls:
        line += (
            f"; the ledger has {ledger.done_calls:,} results, and {ledger.pending_calls:,} to go"
        )
    return line
