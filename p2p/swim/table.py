"""The winning record for each member, and the ways to pick among them."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from swimpool.p2p.swim.messages import Record, State
from swimpool.p2p.wire import Member, PeerId

MAX_LIVE = 65_536
MAX_DEAD = 1024  # beyond this the longest dead are forgotten early
RECENT_S = 40.0  # by then, whoever missed a death has exchanged tables with one who did not

_ALIVE, _DEAD = State.ALIVE, State.DEAD


class Table:
    def __init__(self, me: Member, rng: Random) -> None:
        self.my_id = me.id
        self.records: dict[PeerId, Record] = {me.id: Record(me)}
        self.live: list[Member] = []  # without this peer
        self.version = 0
        self._rng = rng
        self._positions: dict[PeerId, int] = {}  # in `live`
        self._dead: deque[PeerId] = deque()  # the longest dead first
        self._died_at: deque[float] = deque()  # in the same order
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
        old = self.records.get(id)
        was_live = old is not None and old.state < _DEAD
        if record.state >= _DEAD:
            if was_live:
                self._remove_live(id)
            if was_live or old is None:
                self._add_dead(id, now)
        elif not was_live:
            if len(self.live) >= MAX_LIVE:
                return False
            if old is not None:
                self._remove_dead(id)
            self._add_live(record.member)
        self.records[id] = record
        return True

    def forget_dead(self, before: float) -> None:
        while self._died_at and self._died_at[0] <= before:
            self._forget_longest_dead()

    def inherit(self, record: Record, now: float) -> None:
        """Store a stranger's death, so that no table that has missed it can bring it back.

        The death is dated as old, or it would pass from table to table and never be forgotten.
        """
        if len(self._dead) < MAX_DEAD:
            oldest = self._died_at[0] if self._dead else now
            self.records[record.id] = record
            self._dead.appendleft(record.id)
            self._died_at.appendleft(min(oldest, now - RECENT_S))

    def snapshot(self, now: float) -> tuple[Record, ...]:
        """All but the deaths that are old and certain: under churn they are half of the table."""
        return (
            *[record for record in self.records.values() if not record.certain],
            *[record for record in self._lately_dead(now) if record.certain],
        )

    def news_for(self, theirs: Sequence[Record], now: float) -> tuple[Record, ...]:
        """What another table can learn from this one."""
        ranks = {record.id: record.rank for record in theirs}
        return (
            *[
                record
                for id, record in self.records.items()
                if (record.rank > ranks[id] if id in ranks else record.state is _ALIVE)
            ],
            *[record for record in self._lately_dead(now) if record.id not in ranks],
        )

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
            if member.id != but and self.records[member.id].state is _ALIVE:
                chosen[member.id] = member
                if len(chosen) == count:
                    break
        return list(chosen.values())

    def doubtfully_dead(self) -> Member | None:
        """A random member that may only be cut off."""
        dead = [id for id in self._dead if not self.records[id].certain]
        return self.records[self._rng.choice(dead)].member if dead else None

    def _add_live(self, member: Member) -> None:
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

    def _lately_dead(self, now: float) -> Iterator[Record]:
        ids = islice(self._dead, bisect_right(self._died_at, now - RECENT_S), None)
        return map(self.records.__getitem__, ids)

    def _add_dead(self, id: PeerId, now: float) -> None:
        self._dead.append(id)
        self._died_at.append(now)
        if len(self._dead) > MAX_DEAD:
            self._forget_longest_dead()

    def _remove_dead(self, id: PeerId) -> None:
        position = self._dead.index(id)
        del self._dead[position], self._died_at[position]

    def _forget_longest_dead(self) -> None:
        self._died_at.popleft()
        del self.records[self._dead.popleft()]
