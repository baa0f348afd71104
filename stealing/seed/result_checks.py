"""Has the disk check the stored results that a new seed has only skimmed, before they are used.

Inputs   the jobs that the script is about to get; `Checked`
Outputs  `CheckResults`, one at a time; `Voided` for the log

Invariant: no result is delivered, or matched with a call, until it has been read whole.
"""

from collections.abc import Iterable

from swimpool.stealing.ids import JobId
from swimpool.stealing.protocol.effects import CheckResults
from swimpool.stealing.protocol.events import Checked
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.seed.client import Client
from swimpool.stealing.seed.log import Log


class ResultChecks:
    def __init__(self, out: Outbox, client: Client, log: Log, term: int) -> None:
        self._out = out
        self._client = client
        self._log = log
        self._unchecked = log.ledger.unchecked
        self._term = term
        self._is_checking = False

    def are_done(self, jobs: Iterable[JobId]) -> bool:
        """If not, ask again after `on_checked`."""
        if self._unchecked and not self._is_checking:
            results = tuple(each for job in jobs for each in self._unchecked.pop(job, ()))
            if results:
                self._is_checking = True
                self._out.emit(CheckResults(self._term, results))
        return not self._is_checking

    def on_checked(self, checked: Checked) -> None:
        if checked.term == self._term:
            self._is_checking = False
            for voided in (result.voided() for result in checked.damaged):
                self._log.record(voided)
                self._client.forget(voided.span)
