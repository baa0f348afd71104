"""What the script of a run's latest launch has printed."""

import contextlib
from typing import BinaryIO

from swimpool.store.stdout_follower import StdoutFollower
from swimpool.views.runs import Run


class Printed(StdoutFollower):
    def __init__(self, run: Run, file: BinaryIO) -> None:
        self._run = run
        self._file = file
        self._anything = False
        super().__init__(run.directory, self._last_end(), self._write)

    def catch_up(self) -> bool:
        """Writes what is new. Returns false while there is nothing, but may yet be."""
        claim = self._run.likely_claim()
        end = claim.end if claim and not self._run.awaited(claim) else None
        self.poll(end)
        return self._anything or end is not None

    def _newest(self) -> int:
        """A seed that has printed nothing yet does not hide what its launch had printed."""
        newest, terms = super()._newest(), self._run.terms
        if self._term < newest <= terms.highest and (last := terms.read(newest)):
            for term in range(newest, self._term, -1):
                if (claim := terms.read(term)) is None or claim.launch.id != last.launch.id:
                    break
                with contextlib.suppress(OSError), open(self._copy_of(term), "rb") as file:
                    if file.read(1):
                        return term
        return newest

    def _last_end(self) -> int:
        """The latest term that ended the run, or 0. Output up to it is of earlier launches."""
        terms = self._run.terms
        for term in range(terms.refresh(), 0, -1):
            if (claim := terms.read(term)) and claim.end:
                return term
        return 0

    def _write(self, data: bytes) -> None:
        self._anything = True
        while data:  # under PYTHONUNBUFFERED, a write may take only a part
            data = data[self._file.write(data) :]
        self._file.flush()
