"""Carries out the core's effects on the run directory."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from swimpool.discovery.rendezvous import Rendezvous, read_lease
from swimpool.p2p.swim.effects import WantContacts
from swimpool.p2p.wire import Member
from swimpool.stealing.claims import Claim, Ending, Launch
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import (
    Append,
    CheckResults,
    ClaimTerm,
    DiskEffect,
    ReadLedger,
    ReadTerm,
    ReleaseLease,
    Spill,
)
from swimpool.stealing.protocol.events import Checked, Contacts, Event, LedgerRead, Synced, TermRead
from swimpool.stealing.protocol.summary import Summary
from swimpool.stealing.settings import ELECTION
from swimpool.store import call_folders, trees
from swimpool.store.appender import Appender
from swimpool.store.background import in_background
from swimpool.store.directory import RunDirectory
from swimpool.store.ledger_reader import LedgerReader, is_intact
from swimpool.store.outputs import sync_outputs
from swimpool.store.publishing import publish, staging_of
from swimpool.store.record_types import SpillOf, Stamp, Stored
from swimpool.store.summary import write_summary
from swimpool.store.terms import NOBODY, Terms
from swimpool.task_thread import TaskThread

STUCK_S = 10.0
STUCK_AGAIN_S = 60.0


class Disk:
    """Claims and the lease have their own thread, so that no long write lets the lease lapse.

    Another waits for the ledger's syncs in turn, while a third writes its next entries.
    """

    def __init__(
        self,
        directory: RunDirectory,
        me: Member,
        launch: Launch,
        post: Callable[[Event], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        """`post` and `on_error` are called from other threads."""
        self._directory = directory
        self._launch = launch
        self._post = post
        self._report_error = on_error
        self._has_failed = False
        self._rendezvous = Rendezvous(directory, me)
        self._terms = Terms(directory)
        self._appenders: dict[int, Appender] = {}
        self._spill = Appender(directory.files, os.path.join(directory.spills, me.id.hex()))
        self._spill_launch: str | None = None
        self._claims = TaskThread(self._on_error)
        self._ledger = TaskThread(self._on_error)
        self._syncs = TaskThread(self._on_error)
        self._threads = self._claims, self._ledger, self._syncs
        self._checks: TaskThread | None = None  # few peers ever need it, and none waits for it
        self._contacts_due = False
        self._complain_at = 0.0
        self._reported_term = 0
        self._claims.add(self._rendezvous.enter)

    def carry_out(self, effect: DiskEffect | WantContacts) -> None:
        match effect:
            case Append():
                self._ledger.add(partial(self._append, effect))
            case Spill():
                self._ledger.add(partial(self._write_spill, effect))
            case ReadLedger():
                self._ledger.add(partial(self._read_ledger, effect))
            case CheckResults():
                self._checks = self._checks or TaskThread(self._on_error)
                self._checks.add(partial(self._check, effect))
            case ReadTerm(renew):
                self._claims.add(partial(self._read_term, renew))
            case ClaimTerm(claim):
                self._claims.add(partial(self._claim, claim))
            case ReleaseLease(term):
                self._claims.add(partial(self._rendezvous.release, term))
            case WantContacts() if not self._contacts_due:
                self._contacts_due = True
                self._claims.add(self._find_contacts)

    def summarize(self, summary: Summary, *, last: bool) -> None:
        if last or self._claims.busy_since is None:
            self._claims.add(partial(self._summarize, summary))

    def complain_if_stuck(self) -> None:
        now = time.monotonic()
        since = min(thread.busy_since or now for thread in (*self._threads, self._checks) if thread)
        if now - since > STUCK_S and now > self._complain_at:
            self._complain_at = now + STUCK_AGAIN_S
            self._directory.files.say(
                f"waiting for {self._directory.path}, which has been busy with one operation for "
                f"{now - since:.0f} s. Calls go on, but the run cannot finish without it."
            )

    async def close(self) -> None:
        self._claims.add(self._rendezvous.leave)
        for thread in self._threads:
            await thread.drain()

    def _on_error(self, error: Exception) -> None:
        self._has_failed = True
        self._report_error(error)

    def _find_contacts(self) -> None:
        self._post(Contacts(tuple(self._rendezvous.contacts())))
        self._contacts_due = False

    def _summarize(self, summary: Summary) -> None:
        self._directory.files.confirm()
        write_summary(self._directory, summary)

    def _claim(self, claim: Claim) -> None:
        with self._renewing() if claim.end else contextlib.nullcontext():
            staging = staging_of(self._directory, claim)
            first = partial(sync_outputs, self._directory, staging) if staging else None
            size = self._terms.claim(claim, first)
        if size and claim.end and claim.end.how is Ending.FINISHED:
            trees.remove(self._directory.calls)
        if size:
            path = self._terms.path(claim.term)
            self._appenders[claim.term] = Appender(self._directory.files, path, size)
        self._report_term(claim.term if size else self._terms.refresh())

    @contextlib.contextmanager
    def _renewing(self) -> Iterator[None]:
        """Keeps the lease while the run ends, which takes long on a slow or full disk."""
        done, thread = threading.Event(), TaskThread(self._on_error)

        def renew() -> None:
            while not done.wait(ELECTION.renew_s):
                self._rendezvous.renew()

        thread.add(renew)
        try:
            yield
        finally:
            done.set()
            thread.wait()

    def _read_term(self, renew: bool) -> None:
        if renew:
            self._rendezvous.renew()
        self._report_term(self._terms.refresh())

    def _report_term(self, term: int) -> None:
        if not term:
            self._post(TermRead(None))
            return
        claim = self._terms.read_or_guess(term, self._launch)
        if claim.end or term != self._reported_term:
            publish(self._directory, claim)  # which first checks that the claim is our run's
            self._reported_term = term
        if claim.end or claim.seed == NOBODY:
            self._post(TermRead(claim, 0, True))
        else:
            renewals, released = read_lease(self._directory, claim.seed.id)
            self._post(TermRead(claim, renewals, released >= term))

    def _read_ledger(self, request: ReadLedger) -> None:
        self._syncs.wait()  # otherwise unsynced entries of an earlier term would count as safe
        last = request.term - 1 if request.term else self._terms.highest
        reader = LedgerReader(self._directory, self._terms, self._launch, request.launch, last)
        ledger, inherited = reader.read()
        self._directory.files.confirm()
        if request.term:
            self._prepare_call_folders(ledger)
        self._post(LedgerRead(request.term, ledger))
        if request.term:
            self._write(request.term, [inherited])

    def _prepare_call_folders(self, ledger: Ledger) -> None:
        def is_inherited(job: bytes, index: int) -> bool:
            return job in ledger.jobs and index in (ledger.jobs[job].inherited or ())

        self._directory.files.make_folder(self._directory.calls)
        if not ledger.hosts:  # this is the first seed of its launch
            call_folders.discard_finished(self._directory.calls, is_inherited)

    def _append(self, request: Append) -> None:
        self._write(request.term, [Stamp(time.time()), *request.entries])
        self._syncs.add(partial(self._report_synced, request.term))

    def _report_synced(self, term: int) -> None:
        if not self._has_failed:
            self._post(Synced(term))

    def _write(self, term: int, items: list[Stored]) -> None:
        sync = self._appenders[term].begin(items)
        self._syncs.add(sync if self._syncs.is_idle else in_background(sync))

    def _check(self, request: CheckResults) -> None:
        damaged = (each for each in request.results if not is_intact(self._directory, each))
        self._post(Checked(request.term, tuple(damaged)))

    def _write_spill(self, request: Spill) -> None:
        heading = [] if request.launch == self._spill_launch else [SpillOf(request.launch)]
        self._spill_launch = request.launch
        self._spill.append([*heading, *request.entries])
