"""Terms follow each other in order, the run ends once, and no peer leaves before that."""

from collections.abc import Sequence

from swimpool.p2p.wire import Member
from swimpool.sims.invariants.check import Check
from swimpool.sims.trace import PeerTrace, result_tokens
from swimpool.stealing.claims import Claim, End, Ending, ExitReason
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Exit

SCRIPT_DEATHS_TO_FAIL = 5  # stated again here, so that a change in the core cannot move it
SPARE_S = 1.0  # a peer may leave if it has less time left than a call and this


class TermChecks(Check):
    def on_append(self, writer: Member, claim: Claim) -> None:
        if writer != claim.seed:
            self.fail("one writer", f"{writer} writes to the file of term {claim.term}")

    def on_claim(self, claim: Claim, earlier: Sequence[Claim]) -> None:
        claimant = self.trace.by_id[claim.seed.id]
        if claim.term != len(earlier) + 1:
            self.fail("terms in order", f"{claimant} skips to term {claim.term}")
        if earlier and earlier[-1].end:
            self.fail("one output", f"{claimant} reopens a run that has ended")
        if claim.end:
            if earlier[-1].seed != claim.seed:
                self.fail("one output", f"{claimant} ends the run, though it was deposed")
            self._on_end(claimant, claim.end)

    def on_finished(self, claim: Claim, on_disk: Ledger) -> None:
        """The output must be what a new launch would get from the run directory."""
        script = self.trace.by_id[claim.seed.id].script
        if script.began_in != claim.term - 1:
            return  # it has been deposed, and saw results before another seed chose its own
        stored: dict[int, set[int | None]] = {}  # a call may be in the jobs of several scripts
        for job, state in on_disk.jobs.items():
            for accepted in state.undelivered:
                for part in accepted.parts:
                    tokens = result_tokens(accepted.result, *part)
                    for call, token in zip(self.program.calls(job, *part), tokens, strict=True):
                        stored.setdefault(call, set()).add(token)
        for call, token in script.results.items():
            if call not in stored:
                self.fail("the end is durable", f"call {call} is not in the run directory", call)
            if token not in stored[call]:
                self.fail("one accepted result", f"the ledger has another for call {call}", call)

    def on_exit(self, peer: PeerTrace, exit: Exit, claims: Sequence[Claim]) -> None:
        if exit.parting is ExitReason.EVICTED:
            return
        trace, here = self.trace, exit.parting is ExitReason.ENDED_HERE
        if exit.end and not self.on_disk and (here or exit.end.how is Ending.FAILED):
            self._on_end(peer, exit.end)
        if trace.end:
            if here and trace.end.how is Ending.FINISHED and peer not in trace.finishers:
                self.fail("one output", f"{peer} takes itself to have finished the run")
        elif not self.on_disk or peer.launch == claims[0].launch:  # one with edited code may go
            longest_s = max(b.needs.size.duration_s if b.needs else 0 for b in self.program.blocks)
            time_left_s = peer.started_at + peer.capacity.time_s - self.clock.now
            if not longest_s or time_left_s >= longest_s + SPARE_S:
                self.fail("nobody leaves early", f"{peer} exits, though the run has not ended")
            trace.on_fault()

    def _on_end(self, peer: PeerTrace, end: End) -> None:
        trace = self.trace
        if end.how is Ending.FAILED:
            # A seed that left or stood aside looks dead if its disk never took its entries.
            gone = [s for s in trace.seeds if s.ended_at is not None or len(s.terms[-1]) > 1]
            unrecorded = [seed for seed in gone if seed.ledger_queue]
            died = sum(trace.may_seem_dead(seed) or seed in unrecorded for seed in trace.seeds)
            if died < SCRIPT_DEATHS_TO_FAIL:
                self.fail("just failures", f"{end.reason} But only {died} have died.")
        elif not peer.script.complete or peer.script.began_in != end.output_term:
            self.fail("one output", f"{peer} ends the run, but its script has not finished")
        else:
            trace.finishers.append(peer)
        if trace.end is None:
            trace.end, trace.ended_at = end, self.clock.now
