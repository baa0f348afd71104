"""Parents get each child's result once, take few processes, and leave no descendant running."""

from collections.abc import Iterable

from swimpool.sims.invariants.check import Check
from swimpool.sims.trace import Execution, PeerTrace

ABORT_S = 2.0  # for a call that nobody needs to be ended


class TreeChecks(Check):
    def on_result(self, parent: Execution, call: int, *, is_asked: bool) -> None:
        if not is_asked or call in parent.children:
            detail = f"call {parent.call} on {parent.peer} is not waiting for call {call}"
            self.fail("one accepted result", detail, call)

    def on_needless(self, calls: Iterable[int]) -> None:
        """These are aborted or have ended, so their descendants must end."""
        for call in calls:
            self.trace.needless_since.setdefault(call, self.clock.now)

    def check_processes(self, peer: PeerTrace, processes: int) -> None:
        if processes > peer.workers * (self.program.depth + 1):
            detail = f"{peer} has {processes} workers for a tree of depth {self.program.depth}"
            self.fail("few processes", detail)

    def on_running(self, call: int) -> None:
        trace = self.trace
        if not trace.needless_since or trace.faults or len(trace.seeds) > 1:
            return
        if self.program.workload.call_faults or self.program.repeats_parents:
            return
        for each in (call, *self.program.ancestors(call)):
            if self.clock.now > trace.needless_since.get(each, self.clock.now) + ABORT_S:
                self.fail("descendants end", f"call {call} outlives call {each}", call)
