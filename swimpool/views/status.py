"""How a run stands, from its latest claim, its lease and its summary. The ledger is not read."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from swimpool.discovery.rendezvous import read_lease
from swimpool.stealing.claims import Claim
from swimpool.stealing.protocol.summary import PeerSummary, Summary
from swimpool.store import publishing, submissions
from swimpool.store.files import numbers_in
from swimpool.store.run_state import RunState
from swimpool.store.summary import read_summary
from swimpool.text import counted, natural
from swimpool.views.idle_elements import FAILED_AT_POOL, idle_elements
from swimpool.views.runs import NetworkRun, Run

MIN_WATCH_S = 0.55  # a live seed renews its lease every 0.4 s
PATIENCE_S = 40.0  # for a takeover from a suspended seed, or for `launch --keep` to submit more
TAKEOVER_S = 8.0  # a lease runs out, and an heir claims the next term
HUSH_S = 2.0  # a seed that was seen alive counts as such for this long
ASK_AFTER_S = 0.45  # so the scheduler is not troubled about a healthy run
ASK_EVERY_S = (2.0, 30.0)  # at first, and at last
ANSWER_S = 3.0
POLL_S = 0.02
SPACE_EVERY_S = 10.0  # a parallel file system asks all of its servers for the free space
MAX_SUMMARIES = 16  # that are tried, from the newest back


@dataclass(frozen=True, slots=True)
class Status:
    run: str
    state: RunState
    note: str = ""
    summary: Summary | None = None
    led: bool = False  # a seed is at work, so the summary's peers and rate are current
    queued: int | None = None  # elements, if the scheduler was asked
    resume: str | None = None
    sure: bool = True  # false while "running" only means that it is too soon to say otherwise

    @property
    def peers(self) -> tuple[PeerSummary, ...]:
        """The live ones: the seed, its heirs, the suspects, and then the rest by host."""
        peers = self.summary.peers if self.led and self.summary else ()
        return tuple(sorted(peers, key=_rank))

    @property
    def seconds_left(self) -> float | None:
        """For the calls that the script has asked for so far.

        It is unknown while one is overdue, or while calls submit calls.
        """
        summary = self.summary
        if not (self.led and summary) or summary.overdue or summary.parents:
            return None
        return summary.pending / summary.calls_per_s if summary.calls_per_s > 0 else None


class _Scheduler:
    """Counts a run's elements. It asks from a thread, since the answer may never come."""

    def __init__(self) -> None:
        self.counts: tuple[int, int] | None = None  # pending and running
        self.trouble = ""
        self.asked_at = -math.inf
        self._pause_s = ASK_EVERY_S[0]
        self._thread = threading.Thread()

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    def is_due(self, now: float) -> bool:
        return not self.busy and now >= self.asked_at + self._pause_s

    def ask(self, submitted: list[submissions.Submission], now: float) -> None:
        self.asked_at, self._pause_s = now, min(1.2 * self._pause_s, ASK_EVERY_S[1])
        if submitted:
            self._thread = threading.Thread(target=self._count, args=(submitted,), daemon=True)
            self._thread.start()
        else:
            self.counts = None

    def _count(self, submitted: list[submissions.Submission]) -> None:
        from swimpool.launchers import registry
        from swimpool.launchers.backends.programs import explain

        try:
            states = [
                registry.load(each.launcher).state(each.array, each.job) for each in submitted
            ]
        except Exception as error:
            self.counts, self.trouble = None, " ".join(explain(error).split())
        else:
            self.counts = sum(state[0] for state in states), sum(state[1] for state in states)
            self.trouble = ""


class Watcher:
    """Tells whether the seed lives by watching its lease change, from the moment it is made."""

    def __init__(self, run: Run, patience_s: float | None) -> None:
        """`patience_s` is the wait for a new seed. None waits only as long as a takeover takes."""
        self._run = run
        self._patience_s = patience_s
        self._scheduler = _Scheduler()
        self._summary: Summary | None = None
        claim = run.claim()
        last = self._latest_summary(claim)
        self._last_heartbeat = self._heartbeat(claim)
        self._quiet_since = self._waiting_since = time.monotonic()
        self._seen_alive = False
        self._touched: int | None = None
        self._touched_at = 0.0
        self._full, self._space_due_at = False, -math.inf
        self._queue: tuple[float, int | None] = -math.inf, None  # until when the count stands
        self._found_quiet_s = 0.0
        if patience_s is None and last and last.unix_s:
            # Another host's clock. It only shortens the wait, and a renewal always counts.
            self._found_quiet_s = max(0.0, time.time() - last.unix_s)

    def look(self) -> Status:
        # In this order, so that no verdict rests on a claim that is older than the other evidence.
        now, busy, counts = time.monotonic(), self._scheduler.busy, self._scheduler.counts
        claim = self._run.claim()
        in_office = claim is not None and claim.end is None
        awaited = None if in_office else self._run.awaited(claim)
        if claim and claim.end and not awaited:
            return self._unpublished(claim, now) or self._verdict(claim)
        if (heartbeat := self._heartbeat(claim)) != self._last_heartbeat:
            self._last_heartbeat, self._seen_alive = heartbeat, heartbeat is not None
            self._quiet_since = self._waiting_since = time.monotonic()
            self._found_quiet_s = 0.0
            self._scheduler, busy, counts = _Scheduler(), False, None
        quiet_s = now - self._quiet_since
        if self._seen_alive and quiet_s < HUSH_S:
            return self._with_queue(self._running(claim, led=True), now)
        if (quiet_s >= ASK_AFTER_S or not in_office) and self._scheduler.is_due(now):
            submitted = submissions.outstanding(self._run.directory)
            if awaited and awaited.launcher != "local" and awaited not in submitted:
                submitted.append(awaited)
            self._scheduler.ask(submitted, now)
            busy = self._scheduler.busy
        is_silent = quiet_s >= max(MIN_WATCH_S, HUSH_S - self._found_quiet_s)
        if counts and any(counts) and (is_silent or not in_office):
            self._waiting_since = now
            return self._running(claim, note=_without_seed(*counts), queued=counts[0])
        patience_s = max(MIN_WATCH_S, self._patience(claim if in_office else None, counts))
        if now < self._waiting_since + patience_s:
            what = "no sign of the seed" if in_office else "no element has reached Pool() yet"
            note = f"{what}; waiting up to {patience_s:.0f} s for a peer to take the lead"
            return self._running(claim, note=note, sure=False)
        if busy and now < self._scheduler.asked_at + max(ANSWER_S, self._patience_s or 0):
            note = "no seed is alive; asking the scheduler whether elements are queued"
            return self._running(claim, note=note, sure=False)
        if self._run.find_hidden_term():
            return self.look()
        return self._verdict(claim, awaited, counts, unanswered="no answer yet" * busy)

    def _with_queue(self, status: Status, now: float) -> Status:
        """Adds the elements that are queued, if calls wait for them."""
        if not (status.led and status.summary and status.summary.waiting):
            return status
        if now >= self._queue[0]:
            self._queue = now + ASK_EVERY_S[1], submissions.queued(self._run.directory)
        queued = self._queue[1]
        note = "" if queued is None else f"{counted(queued, 'element')} queued"
        return replace(status, queued=queued, note=status.note or note)

    def _unpublished(self, claim: Claim, now: float) -> Status | None:
        """How it stands between the script's end and the moment when its output is in place."""
        directory = self._run.directory
        if (touched := publishing.last_touched(directory, claim)) is None:
            return None
        goes_on = self._touched not in (None, touched)
        if touched != self._touched:
            self._touched, self._touched_at = touched, now
        if now < self._touched_at + max(HUSH_S, min(self._patience_s or 0.0, TAKEOVER_S)):
            note = "the script has ended; waiting for its output to be put in place"
            return self._running(claim, note=note, sure=goes_on)
        note = "the script has ended, but not all of its output has been put in place"
        resume, summary = publishing.completing_command(directory), self._shown_summary(claim)
        return Status(self._run.name, RunState.INCOMPLETE, note, summary, resume=resume)

    def _patience(self, office: Claim | None, counts: tuple[int, int] | None) -> float:
        """How long it takes to be sure that nobody will take the lead."""
        if counts == (0, 0):
            known = submissions.read(self._run.directory)
            kept = any(w.partition("=")[0] == "--keep" for each in known for w in each.command)
            if not kept and (not office or office.launch.id in {each.launch for each in known}):
                return min(self._patience_s or 0.0, TAKEOVER_S)  # the array is used up
        if self._patience_s is None:
            return TAKEOVER_S - self._found_quiet_s * bool(office)
        return self._patience_s

    def _heartbeat(self, claim: Claim | None) -> tuple[float, ...] | None:
        """Something that changes while the seed lives. None if nobody is in office."""
        if claim is None or claim.end:
            return None
        renewals, released = read_lease(self._run.directory, claim.seed.id)
        size = 0
        with contextlib.suppress(OSError), open(self._run.terms.path(claim.term), "rb") as file:
            size = file.seek(0, os.SEEK_END)  # only opening it gets past NFS's cache
        # A seed whose calls fit none of its peers lets its lease lapse, but not its summary.
        waiting = self._summary and self._summary.waiting and self._latest_summary(claim)
        beat = waiting.unix_s if waiting else 0.0
        return None if released >= claim.term else (claim.term, renewals, size, beat)

    def _running(
        self,
        claim: Claim | None,
        *,
        led: bool = False,
        note: str = "",
        queued: int | None = None,
        sure: bool = True,
    ) -> Status:
        summary = self._shown_summary(claim)
        current = bool(claim and summary and summary.term == claim.term)
        if led and not current:
            note = "the seed is starting"
        elif led and summary and not summary.has_script:
            note = "its script has gone; the peers finish its calls, and then wait for it a while"
        if led and self._is_full():
            note = "the disk is full, and the run cannot finish until you free some space"
        name = self._run.name
        return Status(name, RunState.RUNNING, note, summary, led and current, queued, sure=sure)

    def _verdict(
        self,
        claim: Claim | None,
        awaited: submissions.Submission | None = None,
        counts: tuple[int, int] | None = None,
        unanswered: str = "",
    ) -> Status:
        if claim and claim.end and not awaited:
            state, note = RunState.after(claim.end), claim.end.reason
        elif claim and not awaited:
            state, note = RunState.INCOMPLETE, "the script has not ended, and no seed is alive"
            if not claim.launch.by_hand and not submissions.read(self._run.directory):
                note += ". If the array has elements in the queue, they will go on with it"
        else:
            state = RunState.INCOMPLETE
            note = "no element has reached Pool()"
            if any(group.what == FAILED_AT_POOL for group in idle_elements(self._run.name)):
                note = "no element could begin the run"
            if os.path.isdir(self._run.directory.logs):
                note += f"; their logs are in {self._run.directory.logs}"
        if state is RunState.INCOMPLETE and (trouble := unanswered or self._scheduler.trouble):
            note += f". Elements may still be queued, but the scheduler did not tell ({trouble})"
        if state is RunState.INCOMPLETE and self._is_full():
            note += ". The disk is full, which can silence a live seed. Free some space first"
        resume = None if state is RunState.FINISHED else self._run.resume_command(claim)
        queued = counts[0] if counts else None
        summary = self._shown_summary(claim)
        return Status(self._run.name, state, note, summary, False, queued, resume)

    def _is_full(self) -> bool:
        """A quota may not show here. Some file systems give no figures at all."""
        if (now := time.monotonic()) >= self._space_due_at:
            self._space_due_at = now + SPACE_EVERY_S
            with contextlib.suppress(OSError):
                space = os.statvfs(self._run.directory.path)
                self._full = space.f_blocks > 0 and space.f_bavail == 0
        return self._full

    def _shown_summary(self, claim: Claim | None) -> Summary | None:
        """Without the warnings of an earlier launch, which the latest may have put right."""
        summary = self._latest_summary(claim)
        if summary and summary.warnings and claim:
            author = self._run.terms.read_or_guess(summary.term, claim.launch).launch
            if author.id != claim.launch.id or (claim.end and self._run.awaited(claim)):
                return replace(summary, warnings=())
        return summary

    def _latest_summary(self, claim: Claim | None) -> Summary | None:
        directory = self._run.directory
        terms = {claim.term - bool(claim.end)} if claim else set()  # a stale listing may lack it
        terms.update(numbers_in(directory.summaries))
        for term in sorted(terms, reverse=True)[:MAX_SUMMARIES]:
            # It is rewritten in place, so a first reading may be torn.
            if found := read_summary(directory, term) or read_summary(directory, term):
                self._summary = found
            if self._summary and self._summary.term >= term:
                break
        return self._summary


class NetworkWatcher:
    """Asks the peers, which takes up to a few seconds each time."""

    def __init__(self, run: NetworkRun, patience_s: float | None) -> None:
        self._run = run
        self._patience_s = patience_s or 0.0
        self._waiting_since = time.monotonic()
        self._last = Status(run.name, RunState.RUNNING)

    def look(self) -> Status:
        from swimpool.ipc.inquiry import inquire

        name = self._run.name
        if summary := inquire(name):
            self._last = Status(name, RunState.RUNNING, summary=summary, led=True)
            return self._last
        if queued := sum(submissions.queued(run.directory) or 0 for run in self._run.folders):
            self._waiting_since = time.monotonic()
            return replace(self._last, note=_without_seed(queued, 0), led=False, queued=queued)
        if not self._last.summary and time.monotonic() < self._waiting_since + self._patience_s:
            note = f"no peer answers; waiting up to {self._patience_s:.0f} s for one"
            return replace(self._last, note=note, sure=False)
        note = (
            "no peer answers any more. With no run directory, only the last seed's log tells how "
            "it ended"
            if self._last.summary
            else "no peer answers: the run has ended, has not begun, or is out of this host's reach"
        )
        return replace(self._last, state=RunState.UNKNOWN, note=note, led=False)


def watch(
    run: Run | NetworkRun, patience_s: float | None, every_s: float = POLL_S
) -> Iterator[Status]:
    """Yields the status again and again, until the run is not running."""
    watcher = Watcher(run, patience_s) if isinstance(run, Run) else NetworkWatcher(run, patience_s)
    while True:
        yield (run_status := watcher.look())
        if run_status.state is not RunState.RUNNING:
            return
        time.sleep(every_s)


def settled_status(run: Run) -> Status:
    """It may take some seconds to be sure that a run has no seed."""
    return next(each for each in watch(run, None) if each.sure)


def watch_and_publish(
    run: Run | NetworkRun, patience_s: float | None, every_s: float
) -> Iterator[Status]:
    """Like `watch`, but it completes the output of a run whose last element died too soon."""
    for run_status in watch(run, patience_s, every_s):
        if run_status.state is RunState.INCOMPLETE and isinstance(run, Run):
            claim = run.claim()
            if claim and not publishing.is_published(run.directory, claim):
                publishing.publish(run.directory, claim)
                yield from watch(run, patience_s, every_s)
                return
        yield run_status


def _without_seed(pending: int, running: int) -> str:
    if not running:
        return f"waiting for the scheduler, with {counted(pending, 'element')} queued"
    return f"no seed at present; {counted(running, 'element')} started and {pending:,} queued"


def _rank(peer: PeerSummary) -> tuple[object, ...]:
    member = peer.member
    order = (peer.role != "seed", peer.role != "heir", not peer.suspect)
    return *order, natural(member.host), natural(member.label)
