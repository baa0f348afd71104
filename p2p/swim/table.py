"""The winning record for each member, and the ways to pick among them."""

from random import Random

from swimpool.p2p.swim.messages import Record, State
from swimpool.p2p.wire import Member, PeerId

MAX_LIVE = 65_536
MAX_DEAD = 1024  # beyond this the longest dead are forgotten early

_DEAD = State.DEAD


class Table:
    def __init__(self, me: Member, rng: Random) -> None:
        self.my_id = me.id
        self.records: dict[PeerId, Record] = {me.id: Record(me)}
        self.live: list[Member] = []  # without this peer
        self.version = 0
        self._rng = rng
        self._positions: dict[PeerId, int] = {}  # in `live`
        self._died_at: dict[PeerId, float] = {}  # the oldest first
        self._unprobed: list[PeerId] = []  # in this round; some may have died since

    @property
    def mine(self) -> Record:
        return self.records[self.my_id]

    @property
    def members(self) -> int:
        return len(self.live) + 1

    def put(self, record: Record, now: float) -> bool:
        """Store a record about another member. False if there is no room for it."""
        id = record.id
        if record.state >= _DEAD:
            if id in self._positions:
                self._remove_live(id)
            self._died_at.setdefault(id, now)
            self.records[id] = record
            if len(self._died_at) > MAX_DEAD:
                self._forget(next(iter(self._died_at)))
            return True
        if id not in self._positions:
            if len(self.live) >= MAX_LIVE:
                return False
            self._add_live(record.member)
        self.records[id] = record
        return True

    def forget_dead(self, before: float) -> None:
        while self._died_at:
            id = next(iter(self._died_at))
            if self._died_at[id] > before:
                return
            self._forget(id)

    def snapshot(self) -> tuple[Record, ...]:
        return tuple(self.records.values())

    def next_target(self) -> Member | None:
        """Shuffled round-robin, with the shuffle done one draw at a time."""
        while self.live:
            if not self._unprobed:
                self._unprobed = list(self._positions)
            unprobed = self._unprobed
            index = int(self._rng.random() * len(unprobed))
            unprobed[index], unprobed[-1] = unprobed[-1], unprobed[index]
            position = self._positions.get(unprobed.pop())
            if position is not None:
                return self.live[position]
        return None

    def sample(self, count: int, but: PeerId = b"") -> list[Member]:
        """Up to `count` random members that are not under suspicion."""
        live, draws, draw = self.live, 4 * count, self._rng.random
        if len(live) <= draws:
            candidates = iter(self._rng.sample(live, len(live)))
        else:
            candidates = (live[int(draw() * len(live))] for _ in range(draws))
        chosen: dict[PeerId, Member] = {}
        for member in candidates:
            if member.id != but and self.records[member.id].state is State.ALIVE:
                chosen[member.id] = member
                if len(chosen) == count:
                    break
        return list(chosen.values())

    def doubtfully_dead(self) -> Member | None:
        """A random member that may only be cut off."""
        dead = [id for id in self._died_at if not self.records[id].certain]
        return self.records[self._rng.choice(dead)].member if dead else None

    def _add_live(self, member: Member) -> None:
        self._died_at.pop(member.id, None)
        self._positions[member.id] = len(self.live)
        self.live.append(member)
        self.version += 1
        self._unprobed.append(member.id)
        if len(self._unprobed) > 4 * len(self.live):  # churn has filled the round with the dead
            self._unprobed = list(self._positions)

    def _remove_live(self, id: PeerId) -> None:
        position = self._positions.pop(id)
        last = self.live.pop()
        if position < len(self.live):
            self.live[position] = last
            self._positions[last.id] = position
        self.version += 1

    def _forget(self, id: PeerId) -> None:
        del self._died_at[id], self.records[id]
