"""The elements of one kind that `pool.launch` has asked for, now or whenever calls wait."""

import math
import os
import time
from collections.abc import Iterable, Mapping

from swimpool.launchers import submitting
from swimpool.launchers.backends.builtin import BuiltIn, accepted
from swimpool.launchers.backends.programs import explain
from swimpool.launchers.joiners import Joiners
from swimpool.launchers.keeper import FIRST_PAUSE_S, LAST_PAUSE_S, MAX_BARREN_ROUNDS
from swimpool.launchers.plan import Plan
from swimpool.process import say
from swimpool.stealing.protocol.summary import PeerSummary
from swimpool.stealing.resources import UNLIMITED, Size
from swimpool.store import elements, submissions
from swimpool.store.submissions import WITHOUT_QUEUE, Submission
from swimpool.store.terms import Terms
from swimpool.text import counted, one_line

MAX_CAUSE_CHARS = 300
NEW_WAIT_S = 3.0  # after a gap of this length, the scheduler is asked often again


class Supply:
    def __init__(self, request: Joiners, plan: Plan) -> None:
        self.request = request
        self._plan = plan
        self._launcher = request.launcher()
        self._live: list[Submission] = []
        self._useful: set[str] = set()  # the tags of those whose peers have had calls
        self._of_this_wait: set[str] = set()  # and of those for the calls that are waiting now
        self._pending = self._running = self._peers = 0  # of its elements
        self._left = request.wanted.count
        self._failures = 0  # submissions in a row for this wait that were refused, or of no use
        self._trouble = ""
        self._counted_at = self._needed_at = self._busy_since = -math.inf
        if isinstance(self._launcher, BuiltIn):
            plan.mention_ignored(self._launcher.ignores)

    def describe(self) -> str:
        return submitting.describe(self._plan, self._launcher, min(self._left, self._most))

    def begin(self) -> None:
        """Counts those that an earlier call or script has launched, and adds the rest."""
        over, kind = self._ended_launches(), self.request.kind
        known = submissions.read(self._plan.directory)
        self._live = [each for each in known if each.kind == kind and each.launch not in over]
        self._count()
        self._trouble = ""
        there = self._pending + self._running
        self._left = max(0, self._left - there)
        if there:
            say(f"the run has {counted(there, 'such element')} on {self._plan.on} already")
        if self._left and not self.request.keep:
            self._submit(self._left)

    def observe(self, peers: Iterable[PeerSummary]) -> None:
        """Takes note of the run's live peers."""
        tags = {_tag(record) for record in self._live}
        ours = [(tag, p) for p in peers if (tag := p.member.label.partition(".")[0]) in tags]
        self._peers = len(ours)
        if useful := {tag for tag, peer in ours if peer.done or peer.held} - self._useful:
            self._useful |= useful
            self._failures, self._trouble = 0, ""

    def top_up(self, wanted: int) -> bool:
        """Calls wait for so many more of its peers. Returns whether it has submitted any."""
        if not wanted:
            self._failures, self._of_this_wait = 0, set()
        if not wanted or self._is_spent or self._peers >= self._most or not self._count_if_due():
            return False
        there = self._pending + self._running
        count = min(wanted - max(0, there - self._peers), self._most - there, self._left)
        if count <= 0 or self._is_spent:
            return False
        try:
            self._submit(count)
        except OSError as error:
            self._failures, self._trouble = self._failures + 1, one_line(str(error))
            say(str(error))
        return True

    def prospect(self) -> str:
        """What can be expected of it, if anything."""
        self._count_if_due()
        on, starting = self._plan.on, max(0, self._running - self._peers)
        words = [f"{counted(self._pending, 'element')} queued on {on}"] * bool(self._pending)
        words += [f"{counted(starting, 'element')} starting on {on}"] * bool(starting)
        words += [self._trouble] * bool(self._trouble)
        if self.request.keep and self._is_spent:
            words.append(f"no more go to {on} until pool.launch() is called again")
        return ", ".join(words)

    def run_has_ended(self) -> bool:
        claim = Terms(self._plan.directory).latest()
        return bool(claim and claim.end)

    @property
    def _most(self) -> int:
        return self.request.keep or self.request.wanted.count

    @property
    def _is_spent(self) -> bool:
        return not self._left or self._failures >= MAX_BARREN_ROUNDS

    def _ended_launches(self) -> tuple[str, ...]:
        """Their elements are leaving, or have left."""
        terms = Terms(self._plan.directory)
        claims = filter(None, map(terms.read, range(terms.refresh(), 0, -1)))
        return next((claim.closed for claim in claims if claim.end), ())

    def _count_if_due(self) -> bool:
        """Everyone shares the scheduler, so it is asked more rarely as a wait goes on."""
        now = time.monotonic()
        if now > self._needed_at + NEW_WAIT_S:
            self._busy_since = now
        self._needed_at = now
        pause_s = max(FIRST_PAUSE_S, (now - self._busy_since) / 10) * 2**self._failures
        if now < self._counted_at + min(pause_s, LAST_PAUSE_S):
            return False
        try:
            self._count()
        except OSError as error:
            self._trouble = one_line(str(error))
            return False
        finally:
            self._needed_at = time.monotonic()
        return True

    def _count(self) -> None:
        self._counted_at = time.monotonic()
        try:
            states = [self._launcher.state(record.array, record.job) for record in self._live]
        except Exception as error:
            raise OSError(
                f"{self._plan.on} does not tell what is queued: {explain(error)}"
            ) from None
        for record, state in zip(list(self._live), states, strict=True):
            if not any(state):
                self._on_gone(record)
        self._pending, self._running = (sum(state[at] for state in states) for at in (0, 1))

    def _on_gone(self, record: Submission) -> None:
        directory, tag = self._plan.directory, _tag(record)
        self._live.remove(record)
        if tag in self._useful:
            self._useful.remove(tag)
            submissions.mark(directory, record.array, "done")
            return
        self._failures += tag in self._of_this_wait
        labels = [x for x in elements.labels(directory, record.launch) if x.startswith(f"{tag}.")]
        note = elements.read(directory, record.launch, labels[0]) if labels else None
        last = note.text.rpartition("\n")[2][-MAX_CAUSE_CHARS:] if note else ""
        self._trouble = (
            f"elements on {self._plan.on} have ended without working"
            + f" ({one_line(last)})" * bool(last)
            + f", and their logs are in {directory.logs}"
        )

    def _submit(self, count: int) -> None:
        plan, launcher = self._plan, self._launcher
        number = 1 + sum(bool(record.kind) for record in submissions.read(plan.directory))
        while os.path.exists(plan.array(number, count).script):  # a client died as it submitted
            number += 1
        record = plan.submit(launcher, number, count)
        count = accepted(launcher, record)
        self._live.append(record)
        self._of_this_wait.add(_tag(record))
        self._left -= count
        if plan.on in WITHOUT_QUEUE:
            self._running += count
        else:
            self._pending += count
        self._counted_at = self._busy_since = time.monotonic()
        say(submitting.announcement(plan, count, record.job))


def share_out(backlog: Mapping[Size, int], supplies: Iterable[Supply]) -> dict[Supply, int]:
    """How many more peers of each kind the waiting calls could use.

    Each call counts for the smallest kind that is kept and has room for it. No GPU is queued for a
    call that asks for none, unless there is no other kind.
    """
    by_size = sorted(supplies, key=_bulk)
    wanted = dict.fromkeys(by_size, 0.0)
    for size, calls in backlog.items():
        fitting = [each for each in by_size if each.request.capacity.holds(size)]
        if not size.gpus:
            fitting = [each for each in fitting if not each.request.wanted.gpus] or fitting
        if supply := next((each for each in fitting if each.request.keep), None):
            has = supply.request.capacity
            wanted[supply] += calls / (1 if has.cpus == UNLIMITED else has.at_once(size))
    return {supply: math.ceil(peers) for supply, peers in wanted.items()}


def _bulk(supply: Supply) -> tuple[int, ...]:
    wanted = supply.request.wanted
    return wanted.gpus or 0, wanted.memory_mib or 0, wanted.cpus or 0, wanted.time_s or 0


def _tag(record: Submission) -> str:
    """The prefix of its elements' labels."""
    return record.array.name.rpartition(".")[2]
