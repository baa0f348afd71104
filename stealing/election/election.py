"""Takes a peer into office as the seed, and out of it. Each kind of run has a subclass.

States   in office, when `seed` is set, or not
Inputs   what other peers say about who leads
Outputs  a new `Seed` for each term; `Vacant` and `Ended` for other peers; `Exit` at the run's end

A peer with no script takes office only as a caretaker of the calls that were submitted. It never
begins a launch, and it resigns as soon as a peer with a script can take over.

Invariant: `seed` is set only while the peer's own `LeaderView` names it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from random import Random
from typing import TypeAlias

from swimpool.p2p.swim.membership import Membership
from swimpool.p2p.wire import Member, StreamLost
from swimpool.stealing.claims import ExitReason
from swimpool.stealing.config import Config
from swimpool.stealing.execution.blob_cache import BlobCache
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.follower.follower import Follower
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.events import Checked, LedgerRead, Synced, TermRead, Woken
from swimpool.stealing.protocol.messages import (
    Contest,
    Ended,
    Idle,
    Leadership,
    Report,
    RollCall,
    Vacant,
    Verdict,
    WhoLeads,
)
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.client import Client
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.seed import Seed

Input: TypeAlias = (
    Report
    | Idle
    | WhoLeads
    | Leadership
    | RollCall
    | Ended
    | Contest
    | Verdict
    | TermRead
    | LedgerRead
    | Synced
    | Checked
    | StreamLost
    | Woken
)


class Election(ABC):
    Input: TypeAlias = Input

    def __init__(
        self,
        out: Outbox,
        config: Config,
        membership: Membership,
        follower: Follower,
        executor: Executor,
        blobs: BlobCache,
        client: Client,
        rng: Random,
        now: float,
    ) -> None:
        self._out = out
        self._config = config
        self._membership = membership
        self._follower = follower
        self._view = follower.view
        self._executor = executor
        self._blobs = blobs
        self._client = client
        self._rng = rng
        self._last_term = 0  # that this peer held
        self.seed: Seed | None = None
        self.deadline = math.inf
        self._begin(now)

    @abstractmethod
    def _begin(self, now: float) -> None:
        """Sets up the subclass's own state."""

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if isinstance(event, Report | Idle | WhoLeads | Contest | Verdict):  # these are for a seed
            if not self.seed:
                self._redirect(sender)
        elif isinstance(event, Leadership):
            self._try_to_follow(event, sender, now)
        elif isinstance(event, RollCall):
            self._on_roll_call(event, sender, now)

    def poll(self, now: float) -> None:
        if self.seed and (end := self.seed.end):
            self._announce(Ended(self.seed.leadership.launch.id, end))

    def resign(self, now: float) -> None:
        """Gives up the term, so that the next seed need not wait."""
        seed = self.seed
        self._leave_office(quietly=True)
        self._view.handle(Vacant(self._last_term), self._out.me, now)
        for member in seed.followers.present() if seed else ():
            self._out.send(member, Vacant(self._last_term))

    def _make_way_for_script(self, now: float) -> None:
        if self.seed and not self._config.has_script and self.seed.has_successor:
            self.resign(now)

    @property
    def _vouches_for_seed(self) -> bool:
        """Whether to tell others of the seed that this peer follows. They then join its launch."""
        return self._view.adopted

    def _on_roll_call(self, call: RollCall, sender: Member, now: float) -> None:
        known = self._view.leadership
        if self._try_to_follow(call.leadership, sender, now):
            self._follower.on_roll_call(call, now)
        elif known and self._vouches_for_seed and self._should_tell_of_newer_seed(call.leadership):
            self._out.send(sender, known)

    def _should_tell_of_newer_seed(self, leadership: Leadership) -> bool:
        """Whether a seed whose roll call this peer has declined should hear whom it follows."""
        return leadership.seed.id != self._out.me.id

    def _try_to_follow(self, leadership: Leadership, sender: Member, now: float) -> bool:
        me = self._out.me.id
        if leadership.seed.id != me:
            return self._try_to_follow_another(leadership, now)
        # This peer knows best whether it is the seed.
        if sender.id == me and self.seed and self.seed.leadership.term == leadership.term:
            self._view.switch(leadership, True, now)
            return True
        return False

    def _try_to_follow_another(self, leadership: Leadership, now: float) -> bool:
        return False  # a private run has none

    def _redirect(self, sender: Member) -> None:
        """Answers a peer that takes this one for the seed, or may do."""
        known = self._view.leadership
        if self._last_term:
            self._out.send(sender, Vacant(self._last_term))
        if known and self._vouches_for_seed and known.seed.id != self._out.me.id:
            self._out.send(sender, known)

    def _take_office(self, leadership: Leadership, log: Log, now: float) -> None:
        out, ledger = self._out, log.ledger
        leadership = replace(leadership, log=log.name, has_script=self._config.has_script)
        self._follower.replica.keep(log.name, 0, [])
        self._view.switch(leadership, True, now)
        if self._config.shared and not self._config.quiet:
            done, pending = ledger.done_calls, ledger.pending_calls
            out.say(
                f"peer {out.me} is the seed (term {leadership.term})"
                + " until a script comes" * (not leadership.has_script)
                + f"; the ledger has {done:,} results, and {pending:,} to go"
                * bool(done or pending)
            )
        self.seed = Seed(
            out,
            self._config,
            self._membership,
            self._blobs,
            self._client,
            leadership,
            log,
            self._rng,
            now,
        )

    def _new_log_name(self) -> int:
        return self._rng.getrandbits(63) + 1

    def _leave_office(self, *, quietly: bool = False) -> None:
        seed, self.seed = self.seed, None
        if seed:
            self._last_term = seed.leadership.term
            seed.dismiss()
            if not quietly:
                self._out.say("another peer is the seed now. This one works on; its script waits.")

    def _announce(self, ended: Ended) -> None:
        for member in self._membership.live:
            self._out.send(member, ended)
        here = ended.end.output_term == self._client.began_in != 0
        self._out.emit(Exit(ExitReason.ENDED_HERE if here else ExitReason.DISMISSED, ended.end))


class PrivateElection(Election):
    """The only peer is the seed from its start."""

    def _begin(self, now: float) -> None:
        log = Log(self._new_log_name(), Ledger(forgetful=True))
        self._take_office(Leadership(1, self._out.me, self._config.launch), log, now)
