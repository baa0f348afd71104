"""Follows a launch in its run directory, and ignores the terms of other launches' work."""

from swimpool import notices
from swimpool.launchers.plan import Plan
from swimpool.process import say
from swimpool.stealing.claims import Claim, End, Ending
from swimpool.store import submissions
from swimpool.store.publishing import publish
from swimpool.store.stdout_follower import StdoutFollower
from swimpool.store.summary import read_summary
from swimpool.store.terms import Terms
from swimpool.text import printable, reuse_line


class LaunchWatcher:
    """What has become of a launch's work since this was made.

    The versions of a list of commands take turns in one run, so a new term may be for other work.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._terms = Terms(plan.directory)
        last = self._terms.latest()
        self._settled = self._terms.highest  # terms up to this one are not ours
        self.before = self._settled  # also counts a term that seems, so far, to be for other work
        self.was_open = bool(last and not last.end)

    def claim(self) -> Claim | None:
        """The newest, if there is a new one for this launch's work."""
        newest = self._terms.refresh()
        if newest <= self._settled:
            return None
        claim = self._terms.read(newest)
        if claim is None or self._is_ours(claim) or self._work_is_ours():
            self.before = min(self.before, newest - 1)
            return claim
        for term in range(self._settled + 1, newest):  # other work may follow our end at once
            if (earlier := self._terms.read(term)) and earlier.end and self._is_ours(earlier):
                return earlier
        self.before = newest
        if claim.end:  # until then, its seed may not yet have noted what it works on
            self._settled, self.was_open = newest, False
        return None

    def end(self) -> End | None:
        claim = self.claim()
        return claim.end if claim else None

    def show(self, output: StdoutFollower, end: End | None = None) -> None:
        """Shows what has been printed for this launch's work. Given its end, all the rest."""
        if end is None:
            self.claim()  # brings `before` up to date
            output.poll(after=self.before)
        elif end.output_term > self.before or self.was_open:
            output.poll(end)

    def sum_up(self, *, with_reuse: bool) -> None:
        """Repeats the launch's warnings, which are otherwise lost among the elements' logs.

        It first sees a finished run's output into place, since the caller is about to report that.
        """
        if claim := self.claim():
            publish(self._plan.directory, claim)
        terms = range(claim.term, self.before - self.was_open, -1) if claim else ()
        summary = next(filter(None, (read_summary(self._plan.directory, t) for t in terms)), None)
        if summary and summary.reused and with_reuse:
            say(reuse_line(summary.reused.calls, summary.reused.oldest_unix_s))
        for warning in summary.warnings if summary else ():
            notices.say(printable(warning))

    def _is_ours(self, claim: Claim) -> bool:
        """`swimpool stop` ends every launch."""
        stopped = claim.end is not None and claim.end.how is Ending.STOPPED
        return stopped or claim.launch.id == self._plan.launch

    def _work_is_ours(self) -> bool:
        work = self._plan.work
        return not work or submissions.current_work(self._plan.directory) == bytes.fromhex(work)
