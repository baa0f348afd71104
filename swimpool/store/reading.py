"""Folds a run directory's files into one ledger."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace

from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.records import Damage, read_record, scan
from swimpool.stealing.entries import Blob, Entry, Place, Result
from swimpool.stealing.ledger import Ledger
from swimpool.stealing.terms import Launch
from swimpool.store.stored import Inherited, SpillOf, Stored, decode
from swimpool.store.terms import Terms

KEPT_BODY_BYTES = 64 << 10  # larger bodies stay on disk until they are asked for
KEPT_TOTAL_BYTES = 64 << 20  # and so do all the others once this much is in memory


class LedgerReader:
    """Reads terms 1 to `last`, and the spill files, in the order in which the seeds saw them."""

    def __init__(
        self, directory: RunDirectory, terms: Terms, mine: Launch, launch: str, last: int
    ) -> None:
        """`launch` is the one to read for; `mine` stands in where its claim is damaged."""
        self._directory = directory
        self._launch = launch
        self._ledger = Ledger()
        self._read_to: dict[str, int] = {}
        self._launch_of: dict[str, str] = {}
        self._room = KEPT_TOTAL_BYTES
        self._term_files = [f"terms/{term}" for term in range(1, last + 1)]
        for term, name in enumerate(self._term_files, 1):
            self._launch_of[name] = terms.read_or_guess(term, mine).launch.id

    def read(self) -> tuple[Ledger, Inherited]:
        """Returns the ledger, and how far it read what no seed before had read."""
        for name in self._term_files:
            for file, length in self._inherited(name).lengths:
                self._fold(file, length)
        spills: list[str] = []
        with contextlib.suppress(OSError):
            spills = [f"spills/{name}" for name in sorted(os.listdir(self._directory.spills))]
        # The latest seed's word comes first: what is left of the others came too late for it.
        news = []
        for name in [*reversed(self._term_files), *spills]:
            before = self._read_to.get(name)
            self._fold(name, None)
            if self._read_to.get(name) != before:
                news.append((name, self._read_to[name]))
        self._ledger.load_blobs(lambda place: read_body(self._directory, place))
        return self._ledger, Inherited(tuple(news))

    def _inherited(self, name: str) -> Inherited:
        def read() -> Inherited:
            with open(self._directory.inner(name), "rb") as file:
                for item in itertools.islice(scan(file), 2):
                    if not isinstance(item, Damage) and type(found := decode(item)) is Inherited:
                        return found
            return Inherited(())

        return self._directory.files.patiently("read", self._directory.inner(name), read)

    def _fold(self, name: str, stop: int | None) -> None:
        path = self._directory.inner(name)

        def fold() -> None:
            try:
                for stored in self._records(name, stop):
                    if isinstance(stored, SpillOf):
                        self._launch_of[name] = stored.launch
                    elif isinstance(stored, Entry):
                        ours = self._launch_of.get(name) == self._launch
                        self._ledger.replay((stored,), this_launch=ours)
            except FileNotFoundError:
                if name in self._term_files:
                    raise  # a spill file that we cannot see costs only a recomputation

        self._directory.files.patiently("read", path, fold)

    def _records(self, name: str, stop: int | None) -> Iterator[Stored]:
        path = self._directory.inner(name)
        with open(path, "rb") as file:
            for item in scan(file, self._read_to.get(name, 0), stop):
                if isinstance(item, Damage):
                    if item.at_tail:
                        self._report(path, item, "ends in a torn record")
                        return  # its writer may yet finish it
                    self._report(path, item, "is damaged")
                elif (stored := decode(item)) is None:
                    self._report(path, Damage(item.offset, item.end, False), "is damaged")
                elif isinstance(stored, Result | Blob):
                    yield self._lighten(stored, Place(name, item.offset))
                else:
                    yield stored
                self._read_to[name] = item.end

    def _lighten(self, entry: Result | Blob, place: Place) -> Entry:
        size = len(entry.body if isinstance(entry, Result) else entry.data)
        if size <= min(KEPT_BODY_BYTES, self._room):
            self._room -= size
            return entry
        if isinstance(entry, Result):
            return replace(entry, body=b"", place=place)
        return replace(entry, data=b"", place=place)

    def _report(self, path: str, damage: Damage, what: str) -> None:
        self._directory.files.say(
            f"{path} {what}: {damage.end - damage.offset:,} bytes at offset {damage.offset:,} are "
            "lost. Any results that they held are computed again."
        )


def read_body(directory: RunDirectory, place: Place) -> bytes:
    """The body of a result or a blob that was left on disk."""
    path = directory.inner(place.file)

    def read() -> Stored | None:
        with open(path, "rb") as file:
            return decode(read_record(file, place.offset))

    match directory.files.patiently("read", path, read):
        case Result(body=body) | Blob(data=body):
            return body
    raise OSError(
        f"{path} has changed at offset {place.offset:,} since it was read. Start the script "
        "again: what is damaged will be computed again."
    )
