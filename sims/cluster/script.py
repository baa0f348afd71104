"""The user's script: it waits to be seed, submits its generations in turn, and finishes.

Like a real script, it leaves it to the production `Replay` to say which jobs hold its calls. A
call of a pipeline is submitted once its inputs have come, under a key that depends on their values.
"""

import math
from collections import deque
from dataclasses import replace
from random import Random

from swimpool.sims.clock import Pipe
from swimpool.sims.cluster.environment import Environment
from swimpool.sims.trace import PeerTrace, result_tokens
from swimpool.sims.workload import Block, call_keys
from swimpool.stealing.claims import Ending
from swimpool.stealing.ids import BlobId, JobId, digest
from swimpool.stealing.ledger.accepted import Accepted
from swimpool.stealing.ledger.entries import Blob, Result, Span
from swimpool.stealing.protocol import client
from swimpool.stealing.replay import Lineages, Plan, Replay

LOOKUP_TOKEN = 0  # that of a `Cancel` is its generation, from 1


class Script:
    def __init__(self, env: Environment, peer: PeerTrace, pipe: Pipe) -> None:
        self._env = env
        self._peer = peer
        self._state = peer.script
        self._pipe = pipe
        self._generation = 0
        self._unsent: deque[Block] = deque()  # of this generation
        self._deferred: list[Block] = []  # until their inputs have come
        self._lineages = Lineages()
        self._routes: dict[JobId, dict[int, int]] = {}  # the call that each index of a job answers
        self._sent_blobs: set[BlobId] = set()
        self._cancelling = False
        self.dead = False

    def on_reply(self, reply: client.Reply) -> None:
        env, state = self._env, self._state
        if self.dead:
            return
        match reply:
            case client.Lead():
                env.call_checks.on_lead(self._peer)
                env.trace.seeds.append(self._peer)
                state.began_in = reply.term
                self._known = {job.id for job in reply.jobs}
                state.known_calls.update(*map(env.program.calls, self._known))
                self._replay = Replay[Block](reply.jobs, call_keys)
            case client.Deliver():
                for accepted in reply.results:
                    self._take(accepted)
                self._release_deferred()
            case client.Answer() if reply.token == LOOKUP_TOKEN:
                self._replay.learn(self._unsent[0].function_key, reply)
                self._submit_unsent()
            case client.Answer():
                self._cancelling = False
                for span in reply.spans:
                    for call in self._calls(span.job, span.start, span.stop):
                        env.call_checks.on_cancelled(self._peer, call)
                        state.waiting.remove(call)
                        state.cancelled.add(call)
                        env.tree_checks.on_needless([call])
            case _:
                return
        if not state.waiting and not self._cancelling:
            self._pipe.time.after(env.program.workload.think_s, self._go_on)

    def _calls(self, job: JobId, start: int, stop: int) -> list[int]:
        return [self._routes[job][index] for index in range(start, stop)]

    def _take(self, accepted: Accepted) -> None:
        env, result = self._env, accepted.result
        for part in accepted.parts:
            calls = self._calls(result.job, *part)
            env.trace.deliveries.append((env.clock.now, self._peer, calls))
            for call, token in zip(calls, result_tokens(result, *part), strict=True):
                env.call_checks.on_result(self._peer, call, result, token)
                is_first = token is not None and env.trace.by_call[call][0].token == token
                if token is not None and is_first and call in env.program.workload.lost_bodies:
                    env.call_checks.on_lost_body(self._peer, call, token)
                    self._ask_again(call, result)
                else:
                    self._state.waiting.remove(call)
                    self._state.results[call] = token

    def _ask_again(self, call: int, lost: Result) -> None:
        self._env.trace.on_fault()
        blobs = self._env.program.blocks[call].blobs
        self._ask(lost.voided())
        job = self._env.program.jobs[lost.job]
        self._ask(client.Submit((job,), (), tuple(Blob(*item) for item in blobs.items())))

    def _release_deferred(self) -> None:
        results, is_looking_up = self._state.results, bool(self._unsent)
        for block in self._deferred[:]:
            inputs = self._env.program.inputs_of(block.calls[0])
            if all(call in results for call in inputs):
                self._deferred.remove(block)
                self._unsent.append(ready := replace(block))
                ready.function_key = digest(repr([results[call] for call in inputs]).encode())
        if self._unsent and not is_looking_up:
            self._submit_unsent()

    def _go_on(self) -> None:
        program = self._env.program
        if self._generation == len(program.generations):
            self._state.complete = True
            self._ask(client.Finish(Ending.FINISHED))
            return
        self._env.trace.on_submit()
        for block in program.generations[self._generation]:
            self._state.waiting.update(block.calls)
            if program.inputs_of(block.calls[0]):
                self._deferred.append(block)
            elif program.workload.regroups:
                self._unsent += map(self._named, self._regroup(block))
            else:
                self._unsent.append(self._named(block))
        self._generation += 1
        self._submit_unsent()

    def _named(self, block: Block) -> Block:
        if self._env.program.rounds:
            return replace(block, origin=self._lineages.origin("f", block))
        return block

    def _regroup(self, block: Block) -> list[Block]:
        """Cuts a block in two, or shuffles it first, in a way that differs between scripts."""
        rng, indices = Random(self._peer.member.id + block.inputs), list(range(block.count))
        if rng.random() < 0.3:
            rng.shuffle(indices)
        cut = rng.choice((0, rng.randrange(block.count)))
        return [block.subset(part) for part in (indices[:cut], indices[cut:]) if part]

    def _submit_unsent(self) -> None:
        while plan := self._replay.plan("f", self._unsent[0], self._unsent[0].needs):
            block = self._unsent.popleft()
            self._submit(block, plan)
            if not self._unsent:
                if (after_s := self._env.program.workload.cancel_after_s) < math.inf:
                    self._pipe.time.after(after_s, self._cancel, self._generation, block, plan)
                return
        self._ask(client.Lookup(LOOKUP_TOKEN, self._unsent[0].function_key))

    def _submit(self, block: Block, plan: Plan) -> None:
        jobs = (plan.order.job,) if plan.order else ()
        spans = tuple(Span(job.id, a, b) for job, a, b, _ in plan.pieces if job not in jobs)
        for job, start, stop, at in plan.pieces:
            routes = enumerate(block.calls[at : at + stop - start], start)
            self._routes.setdefault(job.id, {}).update(routes)
        blobs = []
        for job in jobs:
            self._env.program.jobs[job.id] = job
            if job.id not in self._known:
                self._env.call_checks.on_new_job(self._peer, job)
            blobs = [Blob(*item) for item in block.blobs.items() if item[0] not in self._sent_blobs]
            self._sent_blobs.update(block.blobs)
        self._ask(client.Submit(jobs, spans, tuple(blobs)))

    def _cancel(self, generation: int, block: Block, plan: Plan) -> None:
        """Cancels the second half of the block."""
        if generation == self._generation and self._state.waiting:
            half = block.count // 2
            spans = (Span(job.id, a + max(0, half - at), b) for job, a, b, at in plan.pieces)
            self._cancelling = True
            request = client.Abort if self._env.program.workload.aborts else client.Cancel
            self._ask(request(generation, tuple(s for s in spans if s.start < s.stop)))

    def _ask(self, request: client.Request) -> None:
        if not self.dead:
            self._pipe.write(request)
