"""Tells what a launch has brought about from what the run directory held before it."""

from swimpool.discovery.directory import RunDirectory
from swimpool.stealing.terms import Claim, End
from swimpool.store.terms import Terms


class Progress:
    """What has become of a run since this was made."""

    def __init__(self, directory: RunDirectory) -> None:
        self._terms = Terms(directory)
        last = self._terms.latest()
        self.before = self._terms.highest
        self.was_open = bool(last and not last.end)

    def claim(self) -> Claim | None:
        """The newest, if there is a new one."""
        term = self._terms.refresh()
        return self._terms.read(term) if term > self.before else None

    def end(self) -> End | None:
        claim = self.claim()
        return claim.end if claim else None
