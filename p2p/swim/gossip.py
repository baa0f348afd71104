"""The news that rides on messages: what has been sent least goes first."""

from collections import deque

from swimpool.p2p.swim.messages import RECORDS_BYTES, Record
from swimpool.p2p.swim.settings import Settings, retransmits
from swimpool.p2p.swim.table import Table

MAX_QUEUED = 256  # what overflows is left to the exchange of tables
FRESH_SENDS = 4  # news that was sent fewer times is worth a message of its own
CROWDED_NEWS = 6  # in a period, on average: about what the probes can carry


class GossipQueue:
    def __init__(self, table: Table, settings: Settings) -> None:
        self._table = table
        self._settings = settings
        # Indexed by the number of times sent, so that nothing needs sorting. Records that the
        # table has replaced are dropped when their turn comes.
        self._levels: list[deque[Record]] = []
        self._added = 0
        self._news_per_period = 0.0

    @property
    def is_crowded(self) -> bool:
        return self._news_per_period > CROWDED_NEWS

    @property
    def has_fresh(self) -> bool:
        return any(self._levels[:FRESH_SENDS])

    def on_period(self) -> None:
        self._news_per_period += (self._added - self._news_per_period) / 4
        self._added = 0

    def add(self, record: Record) -> None:
        self._added += 1
        if not self._levels:
            self._levels.append(deque(maxlen=MAX_QUEUED))
        if record.size_bytes <= RECORDS_BYTES:
            self._levels[0].append(record)

    def drop_accusations(self) -> None:
        self._levels = [
            deque((r for r in level if not r.is_accusation), level.maxlen) for level in self._levels
        ]

    def take(self, first: tuple[Record, ...] = (), news: bool = True) -> tuple[Record, ...]:
        """The records for one datagram: those of `first` that fit, and then the news."""
        room = RECORDS_BYTES
        taken = []
        for record in first:
            if record.size_bytes <= room:
                room -= record.size_bytes
                taken.append(record)
        if news and self._levels:
            self._fill(taken, room)
        return tuple(taken)

    def _fill(self, taken: list[Record], room: int) -> None:
        levels, current = self._levels, self._table.records.get
        limit = retransmits(self._settings, self._table.members)
        if len(levels) < limit:
            levels.append(deque())
        promoted: list[Record] = []
        for level in levels:
            if not (level or promoted):
                continue
            sent = []
            while level and level[-1].size_bytes <= room:
                record = level.pop()
                if current(record.id) is record:
                    room -= record.size_bytes
                    sent.append(record)
            level.extend(reversed(promoted))
            promoted = sent
            taken += sent
        del levels[limit:]
        excess = sum(map(len, levels)) - MAX_QUEUED
        while levels and (excess > 0 or not levels[-1]):
            if levels[-1]:
                levels[-1].popleft()
                excess -= 1
            else:
                levels.pop()
