"""An heir's copy of the ledger: all of it, or with a run directory what is not yet on disk."""

from swimpool.stealing.ledger.entries import Entry, Result
from swimpool.stealing.ledger.saves import StateSweeper
from swimpool.stealing.protocol.messages import Copied, Copy, Leadership


class Replica:
    def __init__(self) -> None:
        self.log = 0
        self.base = 0
        self.entries: list[Entry] = []
        self._sweeper = StateSweeper()

    def keep(self, log: int, base: int, entries: list[Entry]) -> None:
        self.log, self.base, self.entries = log, base, entries

    def adopt(self, leadership: Leadership) -> list[Result]:
        """Follows a new seed's log. Returns the results that this seed may not have."""
        if leadership.log == self.log:
            return []
        shared = leadership.inherited if leadership.parent_log == self.log else 0
        unknown = [entry for entry in self.entries[shared:] if isinstance(entry, Result)]
        self.keep(leadership.log, 0, self.entries[:shared])
        return unknown

    def on_copy(self, copy: Copy) -> Copied | None:
        if copy.log != self.log:
            return None
        if copy.base > self.base:
            self.keep(self.log, copy.base, self.entries[copy.base - self.base :])
        length = self.base + len(self.entries)
        if copy.position <= length:
            for entry in copy.entries[length - copy.position :]:
                self.entries.append(entry)
                self._sweeper.on_added(entry, self.entries)
        return Copied(self.log, copy.number, self.base + len(self.entries))
