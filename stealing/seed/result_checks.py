"""Has the disk check the stored results that a new seed has only skimmed, before they are used.

Inputs   the jobs that the script is about to get; `Checked`
Outputs  `CheckResults`, one at a time; `Voided` for the log

Invariant: no result is delivered, or matched with a call, until it has been read whole.
"""

from collections.abc import Iterable

from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Result
from swimpool.stealing.protocol.events import Checked
from swimpool.stealing.seed.client import Client
from swimpool.stealing.seed.log import Log

BATCH_RESULTS = 32  # so that a disk with much to read is not taken for one that hangs


class ResultChecks:
    def __init__(self, client: Client, log: Log, term: int) -> None:
        self._client = client
        self._log = log
        self._unchecked = log.ledger.unchecked
        self._term = term
        self._due: list[Result] = []
        self._is_checking = False

    def are_done(self, jobs: Iterable[JobId]) -> bool:
        """If not, ask again after `on_checked`."""
        if self._unchecked and not (self._due or self._is_checking):
            self._due = [result for job in jobs for result in self._unchecked.pop(job, ())]
        return not (self._due or self._is_checking)

    def on_checked(self, checked: Checked) -> None:
        if checked.term == self._term:
            self._is_checking = False
            for voided in (result.voided() for result in checked.damaged):
                self._log.record(voided)
                self._client.forget(voided.span)

    def poll(self, now: float) -> None:
        if self._due and not self._is_checking:
            self._is_checking = True
            self._log.check(tuple(self._due[:BATCH_RESULTS]), now)
            del self._due[:BATCH_RESULTS]
