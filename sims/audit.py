"""The promises, as invariants. They are judged by what crosses a peer's edge, as it happens."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from swimpool.p2p.wire import Member, PeerId, Received
from swimpool.sims.history import history
from swimpool.sims.record import Execution, Fate, Leaving, Life, unpack_tokens
from swimpool.sims.rooms import check_verdict
from swimpool.sims.worker import CANNOT_LOAD
from swimpool.stealing.claims import Claim, End, Ending, ExitReason
from swimpool.stealing.ledger.entries import Entry, Outcome, Result
from swimpool.stealing.ledger.state import Accepted
from swimpool.stealing.protocol.effects import Exit
from swimpool.stealing.protocol.messages import Ack, Copy, Leadership, Report
from swimpool.stealing.protocol.ranges import Range

if TYPE_CHECKING:
    from swimpool.sims.element import Element
    from swimpool.sims.world import World

# The promised numbers are stated again here, so that a change in the core cannot move them.
CRASHES_TO_FAIL = 3
DEATHS_TO_FAIL = 8
SCRIPT_DEATHS_TO_FAIL = 5
DROP_S = 1.0  # for a second copy of a call to be dropped, once the first has a result


class Violation(Exception):
    def __init__(self, invariant: str, detail: str, at: float, story: Sequence[str] = ()) -> None:
        super().__init__("\n".join((f"{invariant}: {detail} (at {at:.3f} s)", *story)))
        self.invariant = invariant


@dataclass(frozen=True, slots=True)
class _Unsafe:
    """A report with results, which its sender must keep until the seed says otherwise."""

    number: int
    calls: list[int]
    office: Leadership | None  # when it arrived


class Audit:
    def __init__(self, world: World) -> None:
        self._world = world
        self._record = world.record
        self._program = world.program
        self._stored: set[int] = set()  # calls with a result in the run directory
        self._safe_since: dict[int, float] = {}  # and in the file of a term
        self._copied: dict[PeerId, set[int]] = {}  # and with one in an heir
        self._reported: dict[int, int] = {}  # how often each call's result has reached a seed
        self._unsafe: dict[tuple[PeerId, PeerId, int], deque[_Unsafe]] = {}
        self._cancelled: set[int] = set()  # with no fault before
        self._unwanted: set[int] = set()  # cancelled by any script
        self._scripts: list[Element] = []
        self._longest_s = max(job.size.duration_s for job in self._program.jobs.values())
        self.faults = 0
        self.silences = 0  # faults after which a live peer may be taken for dead
        self.end: End | None = None
        self.ended_at = 0.0
        self.finishers: list[Element] = []
        self.published: int | None = None  # the term whose output is the run's

    def fail(self, invariant: str, detail: str, call: int | None = None) -> NoReturn:
        story = history(self._record, call) if call is not None else ()
        raise Violation(invariant, detail, self._world.now, story)

    def fail_stuck(self, detail: str) -> NoReturn:
        seed = self._world.seed
        if seed is None:
            self.fail("the run ends", f"{detail}; there is no seed")
        waiting = seed.script.waiting
        detail += f"; the script on {seed} waits for {len(waiting)} calls"
        self.fail("the run ends", detail, min(waiting, default=None))

    def on_fault(self, *, silence: bool = False) -> None:
        self.faults += 1
        self.silences += silence

    # Calls and their results.

    def on_chunk(self, element: Element, part: Range, blobs: Collection[bytes]) -> None:
        if not 0 <= part.start < part.stop <= part.job.count:
            self.fail("sound chunks", f"{element} runs calls {part.start} to {part.stop} of a job")
        if not all(name in blobs for name in part.job.blobs):
            self.fail("sound chunks", f"{element} runs a call without its function or arguments")

    def on_execution(self, execution: Execution) -> None:
        call = execution.call
        if not self.silences and self._world.now > self._safe_since.get(call, math.inf) + DROP_S:
            self.fail("safe results stand", f"call {call} runs again after deaths alone", call)
        if self.faults or len(self._scripts) > 1:
            return
        if call in self._cancelled:
            self.fail("cancelled calls do not run", f"call {call} began all the same", call)
        earlier = self._record.by_call[call][:-1]
        if earlier and not self._program.workload.quirks:
            self.fail("once without faults", f"call {call} runs again", call)

    def on_lead(self, element: Element) -> None:
        if element.script.began_in:
            self.fail("one execution of a script", f"{element} passed Pool() twice")
        self._scripts.append(element)
        if self._world.on_disk and not self.faults and len(self._scripts) > 1:
            self.fail("once without faults", f"{element} runs the script again")

    def on_delivery(self, element: Element, accepted: Accepted) -> Iterator[tuple[int, int | None]]:
        """Yields each call with the token of its execution, if it is fit for the script."""
        result = accepted.result
        for start, stop in accepted.parts:
            calls = self._program.calls(result.job, start, stop)
            self._record.deliveries.append((self._world.now, element.life, calls))
            for call, token in self._tokens(result, start, stop):
                if call not in element.script.waiting:
                    detail = f"the script on {element} is not waiting for call {call}"
                    self.fail("one accepted result", detail, call)
                if token is None:
                    self._justify_failure(call, result)
                elif self._record.executions[token].call != call:
                    self.fail("right results", f"call {call} got another call's value", call)
                yield call, token

    def on_cancelled(self, element: Element, call: int) -> None:
        if call not in element.script.waiting:
            self.fail("one accepted result", f"call {call} is cancelled after its result", call)
        self._unwanted.add(call)
        if not self.faults and len(self._scripts) == 1:
            if call in self._record.by_call and not self._program.workload.quirks:
                self.fail("cancelled calls do not run", f"call {call} had begun", call)
            self._cancelled.add(call)

    def _tokens(self, result: Result, start: int, stop: int) -> Iterator[tuple[int, int | None]]:
        calls = self._program.calls(result.job, start, stop)
        if result.outcome >= Outcome.LOST or result.body == CANNOT_LOAD:
            return ((call, None) for call in calls)
        tokens = unpack_tokens(result.body)[start - result.start : stop - result.start]
        return zip(calls, tokens, strict=True)

    def _justify_failure(self, call: int, result: Result) -> None:
        if result.outcome > Outcome.LOST:
            check_verdict(self._world, call, result)
            return
        if result.outcome is not Outcome.LOST:
            seed = self._world.by_id[result.peer]
            if seed.can_load and seed.room.holds(self._program.jobs[result.job].size):
                self.fail("just failures", f"call {call} failed, but its seed can run it", call)
            return
        executions = self._record.by_call.get(call, [])
        if sum(each.fate is Fate.CRASHED for each in executions) >= CRASHES_TO_FAIL:
            return
        lives = {each.life for each in executions}
        lives.update(life for life in self._record.lives if call in life.died_holding)
        if sum(map(self._fell_silent, lives)) < DEATHS_TO_FAIL:
            self.fail("just failures", f"call {call} {result.body.decode()}", call)

    def _fell_silent(self, life: Life) -> bool:
        """Whether it went without a word, as far as a seed can tell."""
        if life.leaving is not None and life.leaving is not Leaving.EVICTED:
            return True
        return bool(life.stops) or life.number in self._record.false_deaths

    # Safety: a peer is told to forget a result only when others have it.

    def on_stored(self, entries: Iterable[Entry], *, by_seed: bool) -> None:
        for call in self._calls_with_results(entries):
            self._stored.add(call)
            if by_seed:
                self._safe_since.setdefault(call, self._world.now)

    def on_received(self, element: Element, event: Received) -> None:
        message = event.message
        if type(message) is Report:
            if calls := self._calls_with_results(message.entries):
                for call in calls:
                    self._reported[call] = self._reported.get(call, 0) + 1
                key = element.id, event.sender.id, message.session
                unsafe = _Unsafe(message.number, calls, _office(element))
                self._unsafe.setdefault(key, deque()).append(unsafe)
        elif type(message) is Copy:
            calls = self._calls_with_results(message.entries)
            self._copied.setdefault(element.id, set()).update(calls)

    def on_sent(self, element: Element, to: Element, message: object) -> None:
        if type(message) is not Ack:
            return
        reports = self._unsafe.get((element.id, to.id, message.session))
        while reports and reports[0].number < message.safe:
            report = reports.popleft()
            for call in report.calls:
                if not self._is_safe(call, element, report):
                    self.fail("safe means safe", f"{element} lets {to} forget call {call}", call)

    def _is_safe(self, call: int, seed: Element, report: _Unsafe) -> bool:
        if call in self._unwanted:
            return True
        if self._world.on_disk:
            return call in self._stored
        office = _office(seed)
        repeated = self._reported[call] > 1 or len(self._record.by_call.get(call, ())) != 1
        if office is None or office is not report.office or repeated:
            return True  # it may have become safe under other heirs
        return all(self._has_copy(heir, call) for heir in office.heirs)

    def _has_copy(self, heir: PeerId, call: int) -> bool:
        if call in self._copied.get(heir, ()):
            return True
        peer = self._world.by_id[heir].peer  # a former seed's copy begins with its own log
        return peer is not None and call in self._calls_with_results(peer.follower.replica.entries)

    def _calls_with_results(self, entries: Iterable[Entry]) -> list[int]:
        results = (entry for entry in entries if type(entry) is Result)
        return [call for r in results for call in self._program.calls(r.job, r.start, r.stop)]

    # Terms, and the end.

    def on_append(self, writer: Member, claim: Claim) -> None:
        if writer != claim.seed:
            self.fail("one writer", f"{writer} writes to the file of term {claim.term}")

    def on_claim(self, claim: Claim, earlier: Sequence[Claim]) -> None:
        claimant = self._world.by_id[claim.seed.id]
        if claim.term != len(earlier) + 1:
            self.fail("terms in order", f"{claimant} skips to term {claim.term}")
        if earlier and earlier[-1].end:
            self.fail("one output", f"{claimant} reopens a run that has ended")
        if claim.end:
            if earlier[-1].seed != claim.seed:
                self.fail("one output", f"{claimant} ends the run, though it was deposed")
            self._on_end(claimant, claim.end)
            if claim.end.how is Ending.FINISHED:
                self._check_ledger(claimant, claim)

    def on_term_read(self, claim: Claim) -> None:
        if claim.end and claim.end.how is Ending.FINISHED:
            self.published = claim.end.output_term

    def on_exit(self, element: Element, exit: Exit) -> None:
        if exit.parting is ExitReason.EVICTED:
            return
        here, on_disk = exit.parting is ExitReason.ENDED_HERE, self._world.on_disk
        if exit.end and not on_disk and (here or exit.end.how is Ending.FAILED):
            self._on_end(element, exit.end)
        if (
            self.end is None
            and on_disk
            and element.launch != self._world.directory.claims[0].launch
        ):
            return  # it may not run the script
        time_left_s = element.life.started_at + element.room.time_s - self._world.now
        if self.end is None and self._longest_s and time_left_s < self._longest_s + DROP_S:
            self.on_fault()
            return  # it has no time for another call
        if self.end is None:
            self.fail("nobody leaves early", f"{element} exits, though the run has not ended")
        if here and self.end.how is Ending.FINISHED and element not in self.finishers:
            self.fail("one output", f"{element} takes itself to have finished the run")

    def _on_end(self, element: Element, end: End) -> None:
        script = element.script
        if end.how is Ending.FAILED:
            died = sum(self._fell_silent(s.life) or _left_no_word(s) for s in self._scripts)
            if died < SCRIPT_DEATHS_TO_FAIL:
                self.fail("just failures", f"{end.reason} But only {died} have died.")
        elif not script.complete or script.began_in != end.output_term:
            self.fail("one output", f"{element} ends the run, but its script has not finished")
        else:
            self.finishers.append(element)
        if self.end is None:
            self.end, self.ended_at = end, self._world.now

    def _check_ledger(self, element: Element, claim: Claim) -> None:
        """The output must be what a new launch would get from the run directory."""
        if element.script.began_in != claim.term - 1:
            return  # it has been deposed, and saw results before another seed chose its own
        stored: dict[int, int | None] = {}
        for state in self._world.directory.fold(claim.launch.id).jobs.values():
            for accepted in state.undelivered:
                for start, stop in accepted.parts:
                    stored.update(self._tokens(accepted.result, start, stop))
        for call, token in element.script.results.items():
            if call not in stored:
                self.fail("the end is durable", f"call {call} is not in the run directory", call)
            if stored[call] != token:
                self.fail("one accepted result", f"the ledger has another for call {call}", call)


def _left_no_word(seed: Element) -> bool:
    """Whether it left before the disk took its last entries, which say that it was evicted."""
    return not seed.alive and seed.ledger_lane.busy


def _office(element: Element) -> Leadership | None:
    seed = element.peer.succession.seed if element.peer else None
    return seed.office if seed else None
