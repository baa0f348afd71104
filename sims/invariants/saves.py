"""A call goes on from its own state, and from the furthest unless there is a reason not to."""

from swimpool.sims.invariants.check import Check
from swimpool.sims.trace import Execution, ExitCause, Fate

CRASHES_TO_STEP_BACK = 2  # stated again here, so that a change in the core cannot move it


class SaveChecks(Check):
    def on_resume(self, begun: Execution, owner: int, steps: int, distrusted: int) -> None:
        """`owner` is the call that saved the state. With no state, `steps` is 0."""
        call, trace = begun.call, self.trace
        earlier = trace.by_call[call][:-1]
        if owner != call:
            self.fail("right results", f"call {call} goes on from the state of call {owner}", call)
        crashes = sum(each.fate is Fate.CRASHED for each in earlier)
        if distrusted and crashes < CRASHES_TO_STEP_BACK:
            self.fail("saved work stands", f"call {call} gives up a state for no reason", call)
        if trace.silences or crashes or sum(len(peer.terms) for peer in trace.peers) > 1:
            return  # the news of a save may have been lost, or a peer not yet found
        if call in self.program.workload.lost_bodies and Fate.FINISHED in (e.fate for e in earlier):
            return  # its states went when it had a result
        for each in earlier:
            if each.fate is Fate.RUNNING and self.clock.now < each.lingers_until:
                self.fail("saved work stands", f"call {call} begins while {each.peer} saves", call)
            was_heard = each.peer.exit_cause is ExitCause.EVICTED and not each.peer.unheard
            was_late = 0 < each.lingers_until < (each.saved_at or 0)  # after its grace
            if steps < each.saved_steps and (self.on_disk or (was_heard and not was_late)):
                detail = f"call {call} begins at step {steps}, but had saved {each.saved_steps}"
                self.fail("saved work stands", detail, call)

    def on_save(self, execution: Execution, steps: int) -> None:
        attempts = self.trace.by_call[execution.call]
        execution.advanced |= all(steps > each.saved_steps for each in attempts)
        execution.saves += 1
        execution.saved_steps, execution.saved_at = steps, self.clock.now
        self.trace.progress_at = self.clock.now
