"""Calls run where and as often as they may, and each gets one result, which is its own."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from swimpool.sims.invariants.check import Check
from swimpool.sims.trace import Execution, Fate, PeerTrace
from swimpool.sims.workload import CallFault
from swimpool.stealing.ledger.entries import Job, Outcome, Result
from swimpool.stealing.protocol.effects import StartWorker
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.resources import Size, host_key

# The promised numbers are stated again here, so that a change in the core cannot move them.
CRASHES_TO_FAIL = 3
DEATHS_TO_FAIL = 8
PEERS_TO_JUDGE_TIME = 3  # a call is too long only if none of these first peers has time for it
TIMEOUT_SLACK_S = 1.0  # a late poll or a brief stop counts towards a call's timeout


@dataclass
class CallChecks(Check):
    _cancelled: set[int] = field(default_factory=set)  # before the first fault
    _voided: set[tuple[PeerTrace, int, int]] = field(default_factory=set)  # by whom, when, what

    def on_chunk(self, peer: PeerTrace, part: Range, blobs: Collection[bytes]) -> None:
        if not 0 <= part.start < part.stop <= part.job.count:
            self.fail("sound chunks", f"{peer} runs calls {part.start} to {part.stop} of a job")
        if not all(name in blobs for name in part.blobs):
            self.fail("sound chunks", f"{peer} runs a call without its function or arguments")
        if host_key(peer.member.host) in part.avoid_hosts:
            call = self.program.calls(part.job.id, part.start, part.stop)[0]
            detail = f"{peer} runs call {call}, which was to be kept from its host"
            self.fail("repeats move", detail, call)

    def on_execution(self, call: int) -> None:
        if self.trace.faults or len(self.trace.seeds) > 1:
            return
        if call in self._cancelled:
            self.fail("cancelled calls do not run", f"call {call} began all the same", call)
        may_repeat = self.program.workload.call_faults or self.program.repeats_parents
        if len(self.trace.by_call[call]) > 1 and not may_repeat:
            self.fail("once without faults", f"call {call} runs again", call)

    def check_capacity(self, begun: Execution, busy: Sequence[tuple[StartWorker, Size]]) -> None:
        """`busy` has the worker and size of each call on the peer. A parent counts no CPUs."""
        peer, capacity = begun.peer, begun.peer.capacity
        gpus = [gpu for worker in {worker for worker, _ in busy} for gpu in worker.gpus or ()]
        problems = {
            "has too few CPUs": sum(size.cpus for _, size in busy) > capacity.cpus,
            "has too little memory": sum(s.memory_bytes for _, s in busy) > capacity.memory_bytes,
            "has too few workers": sum(size.cpus > 0 for _, size in busy) > peer.workers,
            "has no free GPU": len(set(gpus)) < len(gpus) or max(gpus, default=-1) >= capacity.gpus,
            "has made the wrong worker": any(
                (w.threads, None if w.gpus is None else len(w.gpus)) != (size.cpus, size.gpus)
                for w, size in busy
                if w.worker == begun.worker and size.cpus
            ),
        }
        for problem, found in problems.items():
            if found:
                self.fail("within its means", f"{peer} {problem} for call {begun.call}", begun.call)

    def on_lead(self, peer: PeerTrace) -> None:
        if peer.script.began_in:
            self.fail("one execution of a script", f"{peer} passed Pool() twice")
        if self.on_disk and not self.trace.faults and self.trace.seeds:
            self.fail("once without faults", f"{peer} runs the script again")

    def on_new_job(self, peer: PeerTrace, job: Job) -> None:
        may_cancel = self.program.workload.cancel_after_s < math.inf
        if not self.on_disk or self.trace.silences or may_cancel:
            return
        for call in self.program.calls(job.id):
            if call in peer.script.known_calls and not self.program.inputs_of(call):
                self.fail("known calls are reused", f"{peer} submits call {call} anew", call)

    def on_result(self, peer: PeerTrace, call: int, result: Result, token: int | None) -> None:
        if call not in peer.script.waiting:
            detail = f"the script on {peer} is not waiting for call {call}"
            self.fail("one accepted result", detail, call)
        self.check_result(call, result, token)

    def on_lost_body(self, peer: PeerTrace, call: int, token: int) -> None:
        """The script voids this result, and asks for the call again."""
        if (mark := (peer, len(peer.terms), token)) in self._voided:
            self.fail("lost bodies are computed again", f"call {call} gets the same one", call)
        self._voided.add(mark)

    def check_result(self, call: int, result: Result, token: int | None) -> None:
        if token is None:
            if not self._may_give_up(call, result):
                self.fail("just failures", f"call {call} {result.body.decode()}", call)
        elif self.trace.executions[token].call != call:
            self.fail("right results", f"call {call} got another call's value", call)

    def on_cancelled(self, peer: PeerTrace, call: int) -> None:
        if call not in peer.script.waiting:
            self.fail("one accepted result", f"call {call} is cancelled after its result", call)
        if (
            not self.trace.faults
            and len(self.trace.seeds) == 1
            and not self.program.workload.aborts
        ):
            may_repeat = self.program.workload.call_faults or self.program.repeats_parents
            if call in self.trace.by_call and not may_repeat:
                self.fail("cancelled calls do not run", f"call {call} had begun", call)
            self._cancelled.add(call)

    def _may_give_up(self, call: int, result: Result) -> bool:
        trace, job = self.trace, self.program.jobs[result.job]
        if result.outcome is Outcome.TIMED_OUT:
            assert job.needs
            hangs = self.program.workload.call_faults.get(call) is CallFault.HANGS
            hangs = hangs or call in self.program.rounds  # its waiting counts
            slack_s = TIMEOUT_SLACK_S if trace.late_polls or trace.silences else 0.0
            return hangs or self.program.seconds[call] > job.needs.timeout_s - slack_s
        if result.outcome is Outcome.UNFIT and job.parent and result.ended_s:
            return not self._has_room(job, trace.by_id[result.peer])
        if result.outcome > Outcome.LOST:  # too long for any peer
            return not any(p.capacity.holds(job.size) for p in trace.peers[:PEERS_TO_JUDGE_TIME])
        if result.outcome is not Outcome.LOST:  # no peer can run it, so the seed cannot either
            seed = trace.by_id[result.peer]
            return not (seed.can_load and seed.capacity.holds(job.size))
        executions = trace.by_call.get(call, [])
        # An attempt that has advanced does not count, if the seed is sure to have heard of that.
        advanced = [] if trace.silences else [e for e in executions if e.advanced]
        excused = [each for each in advanced if not each.peer.unheard]
        if sum(e.fate is Fate.CRASHED and e not in excused for e in executions) >= CRASHES_TO_FAIL:
            return True
        peers = {each.peer for each in executions}
        peers.update(peer for peer in trace.peers if call in peer.died_holding)
        peers -= {each.peer for each in excused if each.fate is Fate.DIED}
        return sum(map(trace.may_seem_dead, peers)) >= DEATHS_TO_FAIL

    def _has_room(self, child: Job, peer: PeerTrace) -> bool:
        """Whether it fits beside all its ancestors."""
        free, job = peer.capacity, child
        while job.parent:
            job = self.program.jobs[job.parent.job]
            free = free.less(replace(job.size, cpus=0))
        return free.holds(child.size)
