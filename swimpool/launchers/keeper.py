"""`--keep`: submits more elements while a run has work for them. The run never depends on it."""

import time

from swimpool.discovery.rendezvous import seed_lives
from swimpool.launchers.backends.builtin import accepted
from swimpool.launchers.backends.programs import explain
from swimpool.launchers.plan import Plan
from swimpool.launchers.protocol import Launcher
from swimpool.launchers.watcher import LaunchWatcher
from swimpool.process import say, write_all
from swimpool.store import submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.run_state import RunState
from swimpool.store.stdout_follower import StdoutFollower
from swimpool.store.summary import read_summary
from swimpool.store.terms import Terms

POLL_S = 0.2
FIRST_PAUSE_S = 0.5  # between questions to the scheduler, which everyone shares
LAST_PAUSE_S = 30.0
MAX_REFUSALS = 3
MAX_BARREN_ROUNDS = 3  # rounds in which every element ended before any was the seed
MAX_SILENCES = 20  # unanswered queries in a row, once nothing more can be submitted


class Keeper:
    def __init__(
        self,
        plan: Plan,
        launcher: Launcher,
        keep: int,
        progress: LaunchWatcher,
        first: submissions.Submission,
    ) -> None:
        self._plan = plan
        self._launcher = launcher
        self._keep = keep
        self._progress = progress
        self._live = [first]
        self._submissions = 1
        self._left = plan.wanted.count - accepted(launcher, first)
        self._refusals = self._barren_rounds = self._silences = 0
        self._gave_up = False

    def run(self) -> RunState:
        directory = self._plan.directory
        began = due = time.monotonic()
        going = True
        with StdoutFollower(directory, self._progress.before, lambda d: write_all(1, d)) as output:
            while not (end := self._progress.end()) and going:
                self._progress.show(output)
                if time.monotonic() >= due:
                    going = self._tend()
                    now = time.monotonic()
                    pause_s = max(FIRST_PAUSE_S, (now - began) / 20) * 2**self._refusals
                    due = now + min(LAST_PAUSE_S, pause_s)
                time.sleep(POLL_S)
            self._progress.show(output, end)
        self._progress.sum_up(with_reuse=True)
        if end:
            submissions.cancel_pending(directory)  # the seed's host may have no scheduler commands
            if (state := RunState.after(end)) is not RunState.FINISHED:
                say(f"the run {state.name.lower()}: {end.reason}".removesuffix(": "))
            return state
        say(
            f"the run is incomplete, and no more elements will be submitted. Their logs are in "
            f"{directory.logs}. This resumes it: {self._plan.resume_line}"
        )
        return RunState.INCOMPLETE

    def _tend(self) -> bool:
        """Returns whether there is anything left to wait for."""
        present = self._count()
        spent = self._gave_up or not self._left
        if present is None:
            return not spent or self._silences < MAX_SILENCES
        if spent:
            return present > 0 or not self._work_is_waiting()  # another launch may lead the run
        if present < self._keep and self._work_is_waiting():
            if not present and not self._refusals and self._is_barren():
                say("elements keep ending before any of them reaches swimpool.Pool()")
                return False
            self._submit(min(self._keep - present, self._left))
        return True

    def _count(self) -> int | None:
        try:
            states = [self._launcher.state(record.array, record.job) for record in self._live]
        except Exception as error:
            if not self._silences:
                say(f"cannot tell which elements are alive; still trying. {explain(error)}")
            self._silences += 1
            return None
        self._silences = 0
        self._live = [r for r, state in zip(self._live, states, strict=True) if sum(state)]
        return sum(map(sum, states))

    def _has_begun(self) -> bool:
        return self._progress.was_open or self._progress.claim() is not None

    def _work_is_waiting(self) -> bool:
        return not self._has_begun() or _work_is_waiting(self._plan.directory)

    def _is_barren(self) -> bool:
        self._barren_rounds += not self._has_begun()
        return self._barren_rounds >= MAX_BARREN_ROUNDS

    def _submit(self, count: int) -> None:
        self._submissions += 1
        try:
            record = self._plan.submit(self._launcher, self._submissions, count)
        except OSError as error:
            self._refusals += 1
            self._gave_up = self._refusals >= MAX_REFUSALS
            say(str(error))
            if self._gave_up:
                say(f"{self._plan.on} refused {MAX_REFUSALS} submissions in a row; no more follow")
        else:
            self._live.append(record)
            count = accepted(self._launcher, record)
            self._left -= count
            self._refusals = 0
            say(f"submitted {count} more; {self._left} of {self._plan.wanted.count} are left")


def _work_is_waiting(directory: RunDirectory) -> bool:
    """Whether one more peer would find something to do."""
    claim = Terms(directory).latest()
    if claim is None or claim.end:
        return claim is None
    summary = read_summary(directory, claim.term)
    if summary and (summary.pending > summary.workers or not summary.has_script):
        return True
    return not seed_lives(directory, claim)
