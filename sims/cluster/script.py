"""The user's script: it waits to be seed, submits its generations in turn, and finishes."""

import math

from swimpool.sims.clock import Pipe
from swimpool.sims.cluster.environment import Environment
from swimpool.sims.trace import PeerTrace
from swimpool.stealing.claims import Ending
from swimpool.stealing.ledger.entries import Span
from swimpool.stealing.protocol.client import (
    Answer,
    Cancel,
    Deliver,
    Finish,
    Lead,
    Reply,
    Request,
    Submit,
)


class Script:
    def __init__(self, env: Environment, peer: PeerTrace, pipe: Pipe) -> None:
        self._env = env
        self._program = env.program
        self._peer = peer
        self._state = peer.script
        self._pipe = pipe
        self._generation = 0
        self._sent_blobs: set[bytes] = set()
        self._cancelling = False
        self.dead = False

    def on_reply(self, reply: Reply) -> None:
        checks = self._env.call_checks
        if self.dead:
            return
        match reply:
            case Lead():
                checks.on_lead(self._peer)
                self._env.trace.seeds.append(self._peer)
                self._state.began_in = reply.term
            case Deliver():
                for accepted in reply.results:
                    for call, token in checks.on_delivery(
                        self._peer, accepted, self._env.busy_s > 0
                    ):
                        self._state.waiting.remove(call)
                        self._state.results[call] = token
            case Answer():
                self._cancelling = False
                for span in reply.spans:
                    for call in self._program.calls(span.job, span.start, span.stop):
                        checks.on_cancelled(self._peer, call)
                        self._state.waiting.remove(call)
                        self._state.cancelled.add(call)
            case _:
                return
        if not self._state.waiting and not self._cancelling:
            self._pipe.time.after(self._program.workload.think_s, self._go_on)

    def _go_on(self) -> None:
        program = self._program
        if self._generation == len(program.generations):
            self._state.complete = True
            self._ask(Finish(Ending.FINISHED))
            return
        self._env.trace.on_submit()
        jobs = program.generations[self._generation]
        self._generation += 1
        for job in jobs:
            self._state.waiting.update(program.calls(job.id, 0, job.count))
            new = [name for name in job.blobs if name not in self._sent_blobs]
            self._sent_blobs.update(new)
            self._ask(Submit((job,), blobs=tuple(program.blobs[name] for name in new)))
        if program.workload.cancel_after_s < math.inf:
            span = Span(jobs[-1].id, jobs[-1].count // 2, jobs[-1].count)
            after_s = program.workload.cancel_after_s
            self._pipe.time.after(after_s, self._cancel, self._generation, span)

    def _cancel(self, generation: int, span: Span) -> None:
        if generation == self._generation and self._state.waiting:
            self._cancelling = True
            self._ask(Cancel(generation, (span,)))

    def _ask(self, request: Request) -> None:
        if not self.dead:
            self._pipe.write(request)
