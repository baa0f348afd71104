"""The user's script: it waits to be seed, submits its generations in turn, and finishes."""

from __future__ import annotations

import math
from collections import deque
from typing import TYPE_CHECKING

from swimpool.sims.worker import PIPE_S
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

if TYPE_CHECKING:
    from swimpool.sims.element import Element


class Script:
    def __init__(self, element: Element) -> None:
        self._element = element
        self._world = element.world
        self._program = element.world.program
        self._generation = 0
        self._sent_blobs: set[bytes] = set()
        self._outbox: deque[Request] = deque()
        self._cancelling = False
        self.began_in = 0  # the term
        self.waiting: set[int] = set()  # for these calls
        self.results: dict[int, int | None] = {}  # each call's token; None if it could not run
        self.cancelled: set[int] = set()
        self.complete = False
        self.dead = False

    def on_reply(self, reply: Reply) -> None:
        audit = self._world.audit
        if self.dead:
            return
        match reply:
            case Lead():
                audit.on_lead(self._element)
                self.began_in = reply.term
            case Deliver():
                for accepted in reply.results:
                    for call, token in audit.on_delivery(self._element, accepted):
                        self.waiting.remove(call)
                        self.results[call] = token
            case Answer():
                self._cancelling = False
                for span in reply.spans:
                    for call in self._program.calls(span.job, span.start, span.stop):
                        audit.on_cancelled(self._element, call)
                        self.waiting.remove(call)
                        self.cancelled.add(call)
            case _:
                return
        if not self.waiting and not self._cancelling:
            self._element.time.after(self._program.workload.think_s, self._go_on)

    def _go_on(self) -> None:
        program = self._program
        if self._generation == len(program.generations):
            self.complete = True
            self._ask(Finish(Ending.FINISHED))
            return
        self._world.record.on_submit()
        jobs = program.generations[self._generation]
        self._generation += 1
        for job in jobs:
            self.waiting.update(program.calls(job.id, 0, job.count))
            new = [name for name in job.blobs if name not in self._sent_blobs]
            self._sent_blobs.update(new)
            self._ask(Submit((job,), blobs=tuple(program.blobs[name] for name in new)))
        if program.workload.cancel_after_s < math.inf:
            span = Span(jobs[-1].id, jobs[-1].count // 2, jobs[-1].count)
            after_s = program.workload.cancel_after_s
            self._element.time.after(after_s, self._cancel, self._generation, span)

    def _cancel(self, generation: int, span: Span) -> None:
        if generation == self._generation and self.waiting:
            self._cancelling = True
            self._ask(Cancel(generation, (span,)))

    def _ask(self, request: Request) -> None:
        if not self.dead:
            self._outbox.append(request)
            if len(self._outbox) == 1:
                self._element.time.after(PIPE_S, self._drain)

    def _drain(self) -> None:
        requests, self._outbox = self._outbox, deque()
        self._element.deliver_all(requests)
