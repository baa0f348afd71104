"""Whom a peer takes for the seed, and when it is its own turn to replace it."""

from itertools import islice
from random import Random

from swimpool.p2p.swim.membership import Changed, Membership, State
from swimpool.p2p.wire import Loss, Member, StreamLost
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.protocol.messages import Leadership, Vacant

# With a run directory a clash of claims costs nothing. Without one, each claimant gets time to
# be heard.
TURN_S = {Storage.DIRECTORY: 0.4, Storage.REPLICAS: 1.0}
MAX_ORDERLY_TURNS = 6  # those further back go at random, since all before them may be dead


class LeaderView:
    def __init__(self, me: Member, config: Config, membership: Membership, rng: Random) -> None:
        self._me = me
        self._config = config
        self._membership = membership
        self._luck = rng.random()
        self._turn: tuple[int, Leadership | None, float] | None = (
            None  # for this membership and office
        )
        self.office: Leadership | None = None
        self.adopted = False  # this peer works for the office's launch, and would carry it on
        self.vacated = False  # the seed has provably gone or stepped down
        self.trouble_since: float | None = None  # it has not been alive and well since
        self.absent_since: float | None = None  # nor even suspected, but dead or unknown
        self.cut_off_since: float | None = None  # others may reach it, but this peer has not

    @property
    def doubt_since(self) -> float | None:
        """Since when this peer has had a reason to watch the seed's lease."""
        return self.cut_off_since if self.trouble_since is None else self.trouble_since

    @property
    def seed(self) -> Member | None:
        """The seed, if there is any use in reporting to it."""
        return self.office.seed if self.office and self.absent_since is None else None

    @property
    def has_launchs_code(self) -> bool:
        """If not, its script must start again to lead, so it lets the others go first."""
        if self.office and self.adopted:
            return not self.office.launch.differences(self._config.launch)
        return True

    def offer(self, office: Leadership, adopted: bool, now: float) -> bool:
        """Follows an office unless a better one is known. Returns whether it is followed."""
        known = self.office
        if known and (known.term, known.seed.id) == (office.term, office.seed.id):
            if office.log:  # one that was read from a claim says less than we may know
                self.office = office
            self.adopted |= adopted
            return True
        if known and not self._outranks(office, known):
            return False
        self.switch(office, adopted, now)
        return True

    def switch(self, office: Leadership, adopted: bool, now: float) -> None:
        same_launch = self.office is not None and self.office.launch.id == office.launch.id
        self.adopted = adopted or (self.adopted and same_launch)
        self.office, self.vacated = office, False
        self.trouble_since = self.absent_since = self.cut_off_since = None
        self._review(now)

    def on_changed(self, changed: Changed, now: float) -> None:
        if self.office and changed.member.id == self.office.seed.id:
            self.vacated |= changed.certain
            self._review(now)

    def on_lost(self, lost: StreamLost, now: float) -> None:
        if self.office and lost.peer.id == self.office.seed.id and lost.loss is not Loss.RESET:
            self.cut_off_since = self.cut_off_since or now

    def on_heard(self, sender: Member) -> None:
        if self.cut_off_since and self.office and sender.id == self.office.seed.id:
            self.cut_off_since = None

    def on_vacant(self, sender: Member, vacant: Vacant, now: float) -> None:
        if self.office and sender.id == self.office.seed.id and vacant.term >= self.office.term:
            self.vacated = True
            self._review(now)

    def turn_s(self) -> float:
        """How long after the seed has gone this peer may claim the next term."""
        if self._turn is None or self._turn[:2] != (self._membership.version, self.office):
            self._turn = self._membership.version, self.office, self._count_turns()
        late = MAX_ORDERLY_TURNS if self._membership.live and not self.has_launchs_code else 0
        return (self._turn[2] + late) * TURN_S[self._config.storage]

    def _count_turns(self) -> float:
        live, me = self._membership.live, self._me.id
        heirs = self.office.heirs if self.office else ()
        heirs = tuple(heir for heir in heirs if self._membership.is_live(heir))
        if me in heirs:
            return heirs.index(me)
        ahead = (1 for member in live if member.id < me and member.id not in heirs)
        rank = sum(islice(ahead, 2 * MAX_ORDERLY_TURNS))
        return len(heirs) + min(rank, MAX_ORDERLY_TURNS * (1 + self._luck)) / 2

    def _outranks(self, office: Leadership, known: Leadership) -> bool:
        if (office.term, known.seed.id) > (known.term, office.seed.id):
            return True
        # Without a run directory, terms of groups that grew apart do not compare.
        return (
            self._config.storage is Storage.REPLICAS
            and self.absent_since is not None
            and office.seed.id != known.seed.id
            and self._membership.is_live(office.seed.id)
        )

    def _review(self, now: float) -> None:
        assert self.office
        seed = self.office.seed.id
        state = State.ALIVE if seed == self._me.id else self._membership.state(seed)
        if state is State.ALIVE and not self.vacated:
            self.trouble_since = None
        elif self.trouble_since is None:
            self.trouble_since = now
        if state in (State.ALIVE, State.SUSPECT) and not self.vacated:
            self.absent_since = None
        elif self.absent_since is None:
            self.absent_since = now
