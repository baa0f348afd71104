"""Whom this peer takes for the seed, how that seed fares, and when it is its turn to replace it.

    the seed is   when                                               fields that are set
    well          it is alive, and this peer reaches it
    cut off       it is alive, but this peer cannot connect to it    `cut_off_since`
    suspect       the membership suspects it                         `trouble_since`
    absent        it is dead, or unknown to the membership           also `absent_since`
    vacated       it has said that it is not the seed, or its        also `vacated`
                  death is certain

A seed may come back from any state but the last.

Invariant: `offer` only moves to a higher term, or within a term to a lower id.
"""

from itertools import islice
from random import Random
from typing import TypeAlias

from swimpool.p2p.swim.membership import Changed, Membership, State
from swimpool.p2p.wire import Loss, Member, Received, StreamLost
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.protocol.messages import Leadership, Vacant
from swimpool.stealing.settings import ELECTION


class LeaderView:
    Input: TypeAlias = Received | Vacant | Changed | StreamLost

    def __init__(self, me: Member, config: Config, membership: Membership, rng: Random) -> None:
        self._me = me
        self._config = config
        self._membership = membership
        self._luck = rng.random()
        self._turn: tuple[int, Leadership | None, float] | None = None  # a cache
        self.leadership: Leadership | None = None
        self.adopted = False  # this peer works for the seed's launch, and would carry it on
        self.vacated = False
        self.trouble_since: float | None = None
        self.absent_since: float | None = None
        self.cut_off_since: float | None = None

    def handle(self, event: Input, sender: Member, now: float) -> None:
        if self.leadership is None:
            return
        seed = self.leadership.seed.id
        match event:
            case Received() if sender.id == seed:
                self.cut_off_since = None
            case StreamLost() if event.peer.id == seed and event.loss is not Loss.RESET:
                self.cut_off_since = self.cut_off_since or now
            case Changed() if event.member.id == seed:
                self.vacated |= event.certain
                self._review(now)
            case Vacant() if sender.id == seed and event.term >= self.leadership.term:
                self.vacated = True
                self._review(now)

    @property
    def doubt_since(self) -> float | None:
        """Since when this peer has had a reason to watch the seed's lease."""
        return self.cut_off_since if self.trouble_since is None else self.trouble_since

    @property
    def has_launchs_code(self) -> bool:
        """If not, its script must start again to lead, so it lets the others go first."""
        if self.leadership and self.adopted and self._config.has_script:
            return not self.leadership.launch.differences(self._config.launch)
        return True

    def offer(self, leadership: Leadership, adopted: bool, now: float) -> bool:
        """Follows a seed unless a better one is known. Returns whether it is followed."""
        known = self.leadership
        if known and (known.term, known.seed.id) == (leadership.term, leadership.seed.id):
            if leadership.log:  # one that was made from a claim has no log and no heirs
                self.leadership = leadership
            self.adopted |= adopted
            return True
        if known and (leadership.term, known.seed.id) <= (known.term, leadership.seed.id):
            return False
        self.switch(leadership, adopted, now)
        return True

    def switch(self, leadership: Leadership, adopted: bool, now: float) -> None:
        same_launch = (
            self.leadership is not None and self.leadership.launch.id == leadership.launch.id
        )
        self.adopted = adopted or (self.adopted and same_launch)
        self.leadership, self.vacated = leadership, False
        self.trouble_since = self.absent_since = self.cut_off_since = None
        self._review(now)

    def turn_s(self) -> float:
        """How long after the seed has gone this peer may claim the next term."""
        if self._turn is None or self._turn[:2] != (self._membership.version, self.leadership):
            self._turn = self._membership.version, self.leadership, self._count_turns()
        late = self._extra_turns() if self._membership.live else 0
        return (self._turn[2] + late) * self._config.timing.turn_s

    def _extra_turns(self) -> int:
        if self._config.has_script:
            return 0 if self.has_launchs_code else ELECTION.orderly_turns
        # With no directory only the heirs have the ledger, so they must come before any newcomer.
        script_follows = self.leadership is not None and self.leadership.script_follows
        may_wait = script_follows or self._config.storage is Storage.DIRECTORY
        return ELECTION.scriptless_turns * may_wait

    def _count_turns(self) -> float:
        """Heirs go first, a turn each. The rest follow by id, half a turn apart, up to a cap."""
        live, me = self._membership.live, self._me.id
        heirs = self.leadership.heirs if self.leadership else ()
        heirs = tuple(heir for heir in heirs if self._membership.is_live(heir))
        if me in heirs:
            return heirs.index(me)
        ahead = (1 for member in live if member.id < me and member.id not in heirs)
        rank = sum(islice(ahead, 2 * ELECTION.orderly_turns))
        return len(heirs) + min(rank, ELECTION.orderly_turns * (1 + self._luck)) / 2

    def _review(self, now: float) -> None:
        assert self.leadership
        seed = self.leadership.seed.id
        state = State.ALIVE if seed == self._me.id else self._membership.state(seed)
        if state is State.ALIVE and not self.vacated:
            self.trouble_since = None
        elif self.trouble_since is None:
            self.trouble_since = now
        if state in (State.ALIVE, State.SUSPECT) and not self.vacated:
            self.absent_since = None
        elif self.absent_since is None:
            self.absent_since = now
