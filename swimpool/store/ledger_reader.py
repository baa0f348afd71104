"""Folds a run directory's files into one ledger."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO, NamedTuple

from swimpool.stealing.claims import Launch
from swimpool.stealing.ledger.entries import Blob, Entry, Job, Outcome, Place, Result
from swimpool.stealing.ledger.state import Ledger
from swimpool.store.directory import RunDirectory
from swimpool.store.files import names_in
from swimpool.store.record_types import Inherited, SpillOf, Stamp, Stored, decode
from swimpool.store.records import Damage, Record, read_record, scan
from swimpool.store.skimming import skim_record
from swimpool.store.terms import Terms

KEPT_BODY_BYTES = 64 << 10  # larger bodies stay on disk until they are asked for
KEPT_TOTAL_BYTES = 64 << 20  # and so do all the others once this much is in memory


class Found(NamedTuple):
    stored: Stored
    place: Place
    launch: str | None  # during which it was written


class Walk:
    """Reads terms 1 to `last`, and the spill files, in the order in which the seeds saw them."""

    def __init__(
        self,
        directory: RunDirectory,
        terms: Terms,
        mine: Launch,
        last: int,
        *,
        tails_matter: bool = True,
        read: Callable[[BinaryIO, int], Record | None] = read_record,
    ) -> None:
        """`mine` stands in where a claim is damaged. A torn tail is normal in a live run."""
        self._directory = directory
        self._tails_matter = tails_matter
        self._read = read
        self._read_to: dict[str, int] = {}
        self._launch_of: dict[str, str] = {}
        self._term_files = [f"terms/{term}" for term in range(1, last + 1)]
        for term, name in enumerate(self._term_files, 1):
            self._launch_of[name] = terms.read_or_guess(term, mine).launch.id
        self.news: list[tuple[str, int]] = []  # how far it read what no seed before had read

    def __iter__(self) -> Iterator[Found]:
        for name in self._term_files:
            for file, length in self._inherited(name).lengths:
                yield from self._read_on(file, length)
        spills = [f"spills/{name}" for name in sorted(names_in(self._directory.spills))]
        # The latest term comes first: its seed never saw what is still unread in the other files.
        for name in [*reversed(self._term_files), *spills]:
            before = self._read_to.get(name)
            yield from self._read_on(name, None)
            if self._read_to.get(name) != before:
                self.news.append((name, self._read_to[name]))

    def _inherited(self, name: str) -> Inherited:
        def read() -> Inherited:
            with open(self._directory.inner(name), "rb") as file:
                for item in itertools.islice(scan(file), 2):
                    if not isinstance(item, Damage) and type(found := decode(item)) is Inherited:
                        return found
            return Inherited(())

        return self._directory.files.patiently("read", self._directory.inner(name), read)

    def _read_on(self, name: str, stop: int | None) -> Iterator[Found]:
        path, records = self._directory.inner(name), self._records(name, stop)

        def step() -> Found | None:
            nonlocal records
            try:
                return next(records, None)
            except OSError as error:
                if isinstance(error, FileNotFoundError) and name not in self._term_files:
                    return None  # a spill file that we cannot see costs only a recomputation
                records = self._records(name, stop)
                raise

        while found := self._directory.files.patiently("read", path, step):
            yield found

    def _records(self, name: str, stop: int | None) -> Iterator[Found]:
        path = self._directory.inner(name)
        with open(path, "rb") as file:
            for item in scan(file, self._read_to.get(name, 0), stop, self._read):
                if isinstance(item, Damage):
                    if item.at_tail:
                        if self._tails_matter:
                            self._report(path, item, "ends in a torn record")
                        return  # its writer may yet finish it
                    self._report(path, item, "is damaged")
                elif (stored := decode(item)) is None:
                    self._report(path, Damage(item.offset, item.end, False), "is damaged")
                elif isinstance(stored, SpillOf):
                    self._launch_of[name] = stored.launch
                else:
                    place = Place(name, item.offset)
                    if item.skipped_bytes and isinstance(stored, Result):
                        stored = replace(stored, place=place)
                    yield Found(stored, place, self._launch_of.get(name))
                self._read_to[name] = item.end

    def _report(self, path: str, damage: Damage, what: str) -> None:
        self._directory.files.say(
            f"{path} {what}: {damage.end - damage.offset:,} bytes at offset {damage.offset:,} are "
            "lost. Any results that they held are computed again."
        )


class LedgerReader:
    """It skims the script's large results. They are checked when the script asks for them."""

    def __init__(
        self, directory: RunDirectory, terms: Terms, mine: Launch, launch: str, last: int
    ) -> None:
        """`launch` is the one to read for; `mine` stands in where its claim is damaged."""
        self._directory = directory
        self._launch = launch
        self._ledger = Ledger()
        self._walk = Walk(directory, terms, mine, last, read=partial(skim_record, self._may_skip))
        self._room = KEPT_TOTAL_BYTES

    def read(self) -> tuple[Ledger, Inherited]:
        """Returns the ledger, and how far it read what no seed before had read."""
        ledger, unix_s, skimmed = self._ledger, 0.0, set()
        for stored, place, launch in self._walk:
            if isinstance(stored, Stamp):
                unix_s = stored.unix_s
            elif isinstance(stored, Entry):
                if isinstance(stored, Result) and stored.place == place:
                    skimmed.add(place)
                entry = (
                    self._lighten(stored, place) if isinstance(stored, Result | Blob) else stored
                )
                ledger.replay((entry,), this_launch=launch == self._launch, unix_s=unix_s)
        for state in ledger.jobs.values() if skimmed else ():
            for result in (each.result for each in state.undelivered):
                if result.place in skimmed:
                    ledger.unchecked.setdefault(result.job, []).append(result)
        ledger.load_blobs(lambda place: read_body(self._directory, place))
        return ledger, Inherited(tuple(self._walk.news))

    def _may_skip(self, result: Result) -> bool:
        """Its fields may be damaged too."""
        state = self._ledger.jobs.get(result.job)
        if not (state and state.job) or state.job.parent or result.outcome is not Outcome.RETURNED:
            return False
        return 0 <= result.start < result.stop <= state.job.count

    def _lighten(self, entry: Result | Blob, place: Place) -> Entry:
        size = len(entry.body if isinstance(entry, Result) else entry.data)
        if size <= min(KEPT_BODY_BYTES, self._room):
            self._room -= size
            return entry
        if isinstance(entry, Result):
            return replace(entry, body=b"", place=place)
        return replace(entry, data=b"", place=place)


def is_intact(directory: RunDirectory, skimmed: Result) -> bool:
    """Says so if it is not."""
    assert skimmed.place
    path, offset = directory.inner(skimmed.place.file), skimmed.place.offset

    def check() -> bool:
        with open(path, "rb") as file:
            return read_record(file, offset) is not None

    if not (intact := directory.files.patiently("read", path, check)):
        directory.files.say(
            f"{path} is damaged: the results in the record at offset {offset:,} are lost, and are "
            "computed again."
        )
    return intact


def read_body(directory: RunDirectory, place: Place) -> bytes:
    """The body of a result or a blob, or the inputs of a job, that was left on disk."""
    match read_entry(directory, place):
        case Result(body=body) | Blob(data=body) | Job(inputs=body):
            return body


def read_entry(directory: RunDirectory, place: Place) -> Result | Blob | Job:
    path = directory.inner(place.file)

    def read() -> Stored | None:
        with open(path, "rb") as file:
            return decode(read_record(file, place.offset))

    if isinstance(entry := directory.files.patiently("read", path, read), Result | Blob | Job):
        return entry
    raise OSError(
        f"{path} has changed at offset {place.offset:,} since it was read. Start the script "
        "again: what is damaged will be computed again."
    )
