"""Term files. Linking one into place claims the term, and its seed then appends the ledger."""

import os
from collections.abc import Callable

from swimpool.p2p.wire import Member
from swimpool.stealing.claims import Claim, Launch
from swimpool.store.directory import RunDirectory
from swimpool.store.files import numbers_in
from swimpool.store.record_types import CODEC, decode
from swimpool.store.records import frame, read_record

NOBODY = Member(b"", "an unknown host", "", (), 0)  # the seed of a claim that is damaged


class Terms:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._claims: dict[int, Claim | None] = {}
        self.highest = 0  # that is known to exist, whatever a stale listing says

    def path(self, term: int) -> str:
        return os.path.join(self._directory.terms, str(term))

    def refresh(self) -> int:
        self.highest = max([self.highest, *numbers_in(self._directory.terms)])
        return self.highest

    def claim(self, claim: Claim, first: Callable[[], None] | None = None) -> int:
        """Tries to take a term. Returns the size of the file if that worked, or else 0."""
        data = frame([CODEC.encode(claim)])
        won = self._directory.files.create_once(self.path(claim.term), data, first)
        self.highest = max(self.highest, claim.term)
        return len(data) if won else 0

    def read(self, term: int) -> Claim | None:
        """The claim of a term that exists. None means that it is damaged."""

        def read() -> Claim | None:
            with open(self.path(term), "rb") as file:
                stored = decode(read_record(file, 0))
            return stored if isinstance(stored, Claim) and stored.term == term else None

        if term not in self._claims:
            self._claims[term] = self._directory.files.patiently("read", self.path(term), read)
        return self._claims[term]

    def latest(self) -> Claim | None:
        """The claim of the highest term. None if there is none yet, or if it is damaged."""
        return self.read(term) if (term := self.refresh()) else None

    def read_or_guess(self, term: int, launch: Launch) -> Claim:
        """Like `read`. A damaged claim gets the launch before it, or `launch` if that has ended."""
        for earlier in range(term, 0, -1):
            if claim := self.read(earlier):
                if earlier == term:
                    return claim
                return Claim(term, NOBODY, launch if claim.end else claim.launch, claim.closed)
        return Claim(term, NOBODY, launch)
