"""An attempt at a call that submits calls. The production `Lineages` names them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from swimpool.sims.cluster.environment import Environment
from swimpool.sims.trace import Execution, result_tokens
from swimpool.sims.workload import Block, Round
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Blob, Span
from swimpool.stealing.protocol import events
from swimpool.stealing.protocol.ranges import Range
from swimpool.stealing.replay import Lineages


@dataclass(eq=False)
class Parent:
    _env: Environment
    execution: Execution
    call: Range
    _tell: Callable[[events.FamilyEvent], None]
    on_end: Callable[[], None]

    def __post_init__(self) -> None:
        job = self.call.job
        self._lineages = Lineages(self.call.span(), job.lineage, job.depth)
        self._rounds = deque(self._env.program.rounds[self.execution.call])
        self._round = Round([])
        self._missing: dict[int, Span] = {}  # of this round, by call
        self._asked: set[int] = set()
        self._last_blobs: tuple[bytes, ...] = ()
        self.waits_since: float | None = None
        self.has_waited = False

    def go_on(self) -> events.Waiting | None:
        """Submits what is due. Returns what it must wait for, or None at its end."""
        worker, calls = self.execution.worker, sum(block.count for block in self._round.blocks)
        if self._round.is_race and 0 < len(self._missing) < calls:
            if self._round.aborts:
                self._env.tree_checks.on_needless(self._missing)
                self._tell(events.Unwanted(worker, self.call.span(), (*self._missing.values(),)))
            self._missing = {}
        if not self._missing:
            if not self._rounds:
                return None
            self._round = self._rounds.popleft()
            for block in self._round.blocks:
                self._submit(block)
        self.waits_since, self.has_waited = self._env.clock.now, True
        if self._round.is_race:
            return events.Waiting(worker, None)
        return events.Waiting(worker, next(iter(self._missing.values())), lends_worker=True)

    def take(self, results: tuple[Accepted, ...]) -> None:
        env, execution = self._env, self.execution
        self.stop_waiting()
        for accepted in results:
            for part in accepted.parts:
                calls = env.program.calls(accepted.result.job, *part)
                for call, token in zip(calls, result_tokens(accepted.result, *part), strict=True):
                    env.tree_checks.on_result(execution, call, is_asked=call in self._asked)
                    env.call_checks.check_result(call, accepted.result, token)
                    execution.children[call] = token
                    self._missing.pop(call, None)

    def stop_waiting(self) -> None:
        if self.waits_since is not None:
            self.execution.waited_s += self._env.clock.now - self.waits_since
        self.waits_since = None

    def _submit(self, block: Block) -> None:
        order = self._lineages.plan_child("f", replace(block), block.needs).order
        assert order
        job = self._env.program.jobs[order.job.id] = order.job
        self._missing |= {call: Span(job.id, at, at + 1) for at, call in enumerate(block.calls)}
        self._asked.update(block.calls)
        blobs = (Blob(*item) for item in order.blobs.items() if item[0] not in self._last_blobs)
        self._tell(events.Spawned(self.execution.worker, job, tuple(blobs)))
        self._last_blobs = job.blobs
