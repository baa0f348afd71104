"""The seed's judgement of whether a function's calls fail because of their inputs or their host.

For each function, a host is in one of three states.

    sound       nothing speaks against it
    suspect     one of its peers has paused the function (breaker.py), and no call has succeeded
                there since
    set aside   its calls fail while others' succeed. All its peers are paused, and the ledger
                says so

If calls fail on nearly all hosts, the inputs are at fault, and all peers resume at once. Otherwise
a host with paused peers gets trials: single calls from the front of a sound host's deque, at longer
and longer intervals. One that succeeds makes the host sound again. No call runs twice for this.

A host is set aside when its first trials have failed, or when calls that failed there have
succeeded elsewhere more often than calls have succeeded there.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_address
from random import Random

from swimpool.p2p.wire import Member, PeerId
from swimpool.stealing.ledger.entries import (
    Crashed,
    Entry,
    Outcome,
    Result,
    Retried,
    SetAside,
    Span,
)
from swimpool.stealing.protocol.messages import Lend, Pause, Paused, Resume
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.resources import Size
from swimpool.stealing.seed.followers import Followers, Session
from swimpool.stealing.seed.host_tallies import (
    FunctionTally,
    HostTally,
)
from swimpool.stealing.seed.log import Log
from swimpool.stealing.seed.ownership import Ownership
from swimpool.stealing.settings import HEALTH

MAX_FUNCTIONS = 256
MAX_WARNINGS = 16


class HostHealth:
    def __init__(
        self,
        out: Outbox,
        log: Log,
        followers: Followers,
        ownership: Ownership,
        rng: Random,
        now: float,
    ) -> None:
        self._out = out
        self._log = log
        self._ledger = log.ledger
        self._followers = followers
        self._ownership = ownership
        self._rng = rng
        self._began_at = now
        self._functions: dict[str, FunctionTally] = {}
        self._watched: dict[str, FunctionTally] = {}  # those that some peer or host does not take
        self._reported: dict[PeerId, tuple[Paused, ...]] = {}
        self._version = 0  # of the sessions
        self.deadline = math.inf
        for entry in self._ledger.set_aside.values():
            if entry.holds:
                function = self._watched[entry.function] = self._function(entry.function)
                host = function.host(entry.host)
                host.set_aside, host.failed = True, entry.failed
                host.trials = HEALTH.prompt_trials + entry.failed.bit_length()
                self.deadline = -math.inf

    # What the rest of the seed asks.

    def restricts(self, function: str) -> bool:
        return function in self._watched

    def not_set_aside(self, name: str, peers: list[Member]) -> list[Member]:
        function = self._watched.get(name)
        return [p for p in peers if not function.host(p.host).set_aside] if function else peers

    def unpaused(self, name: str, peers: list[Member]) -> list[Member]:
        function = self._watched.get(name)
        return [p for p in peers if not function or not function.host(p.host).has_paused(p.id)]

    def choose_or_resume(self, name: str, able: list[Member], now: float) -> list[Member]:
        """The peers that take the function. If none does, some are resumed, or calls wait."""
        function = self._watched.get(name)
        if function is None:
            return able
        if self._awaits_second_host(function, now):
            return []
        if allowed := self.not_set_aside(name, able):
            function.stranded_since = math.inf
        else:
            function.stranded_since = min(function.stranded_since, now)
            if now < self._followers.wait_ends_at(function.stranded_since, HEALTH.sound_host_s):
                return []
            for peer in able:
                self._record_verdict(function, function.host(peer.host), set_aside=False)
            allowed = able
        if running := self.unpaused(name, allowed):
            return running
        for peer in allowed:
            self._resume(function.host(peer.host), [peer.id])
        return allowed

    def proven_hosts(self, function: str) -> set[str]:
        return {host.name for host in self._hosts(function) if host.returned}

    def doubtful_hosts(self, function: str) -> set[str]:
        """The hosts that a repeated call should avoid."""
        hosts = self._hosts(function)
        return {h.name for h in hosts if not h.sound or (h.failed and not h.returned)}

    def warnings(self) -> list[str]:
        """The hosts that are out of use now, for `swimpool status`."""
        return [
            self._ledger.set_aside[function.name, host.name].text
            if host.set_aside
            else f"{host.name} gets only a call of {function.name} now and then, because one "
            f"after another has failed there ({host.failed:,} so far)."
            for function in self._watched.values()
            for host in function.hosts.values()
            if host.set_aside
            or (host.suspect and host.paused and host.trials >= HEALTH.prompt_trials)
        ][:MAX_WARNINGS]

    def remark(self, function: str, result: Result) -> str:
        """What the script should know about the host of a failed call, if anything."""
        name = self._ledger.hosts.get(result.peer)
        hosts = self._hosts(function) if result.ended_s and function in self._watched else []
        host = next((host for host in hosts if host.name == name), None)
        if host is None or not (host.set_aside or (host.suspect and host.has_paused(result.peer))):
            return ""
        if any(other.failed for other in hosts if other is not host):
            return self._ledger.set_aside[function, host.name].text if host.set_aside else ""
        returned = sum(other.returned for other in hosts if other is not host)
        elsewhere = f"{returned:,} succeeded" if returned else "none has ended yet"
        return (
            f"The failures of {function} so far all came from {host.name}, where one call after "
            f"another fails. On other hosts {elsewhere}. If that host is at fault, "
            "pool.options(retries=1) repeats such calls elsewhere."
        )

    # What peers report.

    def on_entry(self, entry: Entry, now: float) -> None:
        """Call it before the ledger has the entry."""
        if type(entry) is Result:
            span = Span(entry.job, entry.start, entry.stop)
            returned = entry.outcome is Outcome.RETURNED
        elif type(entry) is Crashed or type(entry) is Retried:
            span, returned = entry.span, False
        else:
            return
        state, name = self._ledger.jobs.get(span.job), self._ledger.hosts.get(entry.peer)
        if not state or not state.job or name is None or span.start in state.done:
            return
        earlier = state.failures(span.start) if state.crashes or state.retries else ()
        if entry in earlier:
            return
        function = self._function(state.job.name)
        host = function.host(name)
        if earlier and (before := self._ledger.hosts.get(earlier[-1].peer, name)) != name:
            self._blame(function, function.host(before), 1 if returned else -1, now)
        if not returned:
            self._on_failure(function, host, entry.peer, now)
        elif not earlier:
            calls = span.stop - span.start
            host.returned, host.failing, host.suspect = host.returned + calls, False, False
            host.score += calls
            function.score += calls
            host.blame -= calls

    def on_paused(self, peer: Member, paused: tuple[Paused, ...], now: float) -> None:
        before = self._reported.get(peer.id, ())
        if paused == before:
            return
        self._reported[peer.id] = paused
        for pause in before:
            if pause not in paused:
                function = self._function(pause.function)
                host = function.host(peer.host)
                recovered = host.has_paused(peer.id)
                host.paused.pop(peer.id, None)
                host.resuming.discard(peer.id)
                if recovered:
                    self._on_recovery(function, host)
        for pause in paused:
            if pause not in before:
                function = self._watched[pause.function] = self._function(pause.function)
                host = function.host(peer.host)
                host.paused[peer.id] = pause
                if host.sound:
                    host.suspect, host.others_score = True, function.score - host.score
        self._look_soon(now)

    def poll(self, now: float) -> None:
        joined, self._version = self._version != self._followers.version, self._followers.version
        if now < self.deadline and not (joined and self._watched):
            return
        present = {session.member.id: session for session in self._followers.working()}
        self._reported = {p: paused for p, paused in self._reported.items() if p in present}
        self.deadline = math.inf
        for function in list(self._watched.values()):
            self._look(function, present, now)
        if self._watched:
            self.deadline = min(self.deadline, now + HEALTH.look_again_s)

    def _function(self, name: str) -> FunctionTally:
        if name not in self._functions:
            if len(self._functions) >= MAX_FUNCTIONS + len(self._watched):
                del self._functions[next(n for n in self._functions if n not in self._watched)]
            self._functions[name] = FunctionTally(name)
        return self._functions[name]

    def _hosts(self, function: str) -> list[HostTally]:
        found = self._functions.get(function)
        return list(found.hosts.values()) if found else []

    def _look_soon(self, now: float) -> None:
        self.deadline = min(self.deadline, now + HEALTH.look_soon_s)

    def _blame(self, function: FunctionTally, host: HostTally, change: int, now: float) -> None:
        host.blame = min(host.blame + change, HEALTH.blame_to_set_aside)
        if host.blame == HEALTH.blame_to_set_aside:
            self._watched[function.name] = function
            self._look_soon(now)

    def _on_failure(
        self, function: FunctionTally, host: HostTally, peer: PeerId, now: float
    ) -> None:
        host.failed, host.failing = host.failed + 1, True
        if host.returned and not host.set_aside and not host.has_paused(peer):
            host.score -= HEALTH.failure_weight
            function.score -= HEALTH.failure_weight
        if host.on_trial and host.has_paused(peer):
            host.on_trial, host.trials = False, host.trials + 1
            doublings = min(host.trials - function.prompt_trials, HEALTH.trial_doublings)
            host.trial_at = now + (HEALTH.trial_wait_s * 2**doublings if doublings >= 0 else 0.0)
            self._look_soon(now)

    def _on_recovery(self, function: FunctionTally, host: HostTally) -> None:
        """A peer has resumed by itself, so a call has gone well there."""
        host.suspect, host.on_trial, host.trial_at = False, False, -math.inf
        if not host.set_aside:
            function.prompt_trials = max(
                function.prompt_trials, 2 * host.trials + HEALTH.prompt_trials
            )
        if not host.set_aside or host.blame <= HEALTH.blame_to_return:
            host.trials = 0
            self._record_verdict(function, host, set_aside=False)
            self._resume(host, host.paused)

    # Decisions.

    def _look(self, function: FunctionTally, present: dict[PeerId, Session], now: float) -> None:
        peers: dict[str, list[Session]] = {}
        for session in present.values():
            peers.setdefault(session.member.host, []).append(session)
        live = [function.host(name) for name in peers]
        well = sum(host.does_well for host in live)
        workers = sum(s.info.workers for h in live if h.sound for s in peers[h.name] if s.info)
        unwell = sum(not host.does_well and not host.set_aside for host in live)
        for host in function.hosts.values():
            host.paused = {p: pause for p, pause in host.paused.items() if p in present}
            host.resuming &= host.paused.keys()
        due, awaits_host = [], self._awaits_second_host(function, now)
        for host in live:
            self._weigh(function, host, workers)
            others = well - host.does_well
            if host.set_aside:
                for session in peers[host.name]:
                    if session.member.id not in host.paused:
                        self._out.send(session.member, Pause(function.name))
            elif not awaits_host and (not others or unwell > HEALTH.unwell_per_well_host * others):
                host.resuming.update(host.paused)
            self._resume(host, sorted(host.resuming))  # again, in case the message was lost
            if len(host.paused) > len(host.resuming):
                if now >= host.trial_at:
                    due.append(host)
                else:
                    self.deadline = min(self.deadline, host.trial_at)
        if due:
            self._give_trials(function, due, present, now)
        if not any(host.paused or host.set_aside for host in function.hosts.values()):
            del self._watched[function.name]

    def _awaits_second_host(self, function: FunctionTally, now: float) -> bool:
        """The first host to come up may be the sick one, and could fail all calls in a moment."""
        me, followers = self._out.me, self._followers
        hosts = [function.host(name) for name in {s.member.host for s in followers.working()}]
        return (
            len(hosts) == 1
            and hosts[0].suspect
            and not hosts[0].returned
            and now < followers.wait_ends_at(self._began_at, HEALTH.second_host_s)
            and not all(ip_address(address).is_loopback for address in me.addresses)
        )

    def _weigh(self, function: FunctionTally, host: HostTally, sound_workers: int) -> None:
        if host.set_aside:
            self._record_verdict(
                function, host, set_aside=function.lead(host) > HEALTH.lead_to_return
            )
        elif host.blame == HEALTH.blame_to_set_aside:
            self._record_verdict(function, host, set_aside=function.lead(host) > 0)
        elif host.suspect and host.trials >= function.prompt_trials:
            clear = function.lead(host) >= sound_workers + HEALTH.lead_to_set_aside
            self._record_verdict(function, host, set_aside=clear)

    def _record_verdict(self, function: FunctionTally, host: HostTally, *, set_aside: bool) -> None:
        if set_aside == host.set_aside:
            return
        host.set_aside, host.others_score = set_aside, function.score - host.score
        entry = SetAside(function.name, host.name, host.failed, host.returned)
        if not set_aside:
            entry = replace(self._ledger.set_aside[function.name, host.name], holds=False)
        self._log.record(entry)
        self._out.say(entry.text)

    def _resume(self, host: HostTally, peers: Iterable[PeerId]) -> None:
        for peer in peers:
            if session := self._followers.open.get(peer):
                host.resuming.add(peer)
                self._out.send(session.member, Resume(host.paused[peer]))

    def _give_trials(
        self,
        function: FunctionTally,
        hosts: list[HostTally],
        present: dict[PeerId, Session],
        now: float,
    ) -> None:
        held: Counter[PeerId] = Counter()
        sizes: dict[PeerId, Size] = {}
        for job, peer, calls in self._ownership:
            state = self._ledger.jobs.get(job)
            if state and state.job and state.job.name == function.name:
                held[peer] += calls
                sizes[peer] = state.job.size
        lenders = [
            session.member
            for peer, session in present.items()
            if (info := session.info) and peer in sizes
            if held[peer] > min(info.workers, info.capacity.at_once(sizes[peer]))
            if function.host(session.member.host).sound
        ]
        lenders = [peer for peer in lenders if not function.host(peer.host).failing] or lenders
        for host in hosts:
            paused = [peer for peer in host.paused if host.has_paused(peer)]
            if lenders and all(held[peer] <= host.paused[peer].old_calls for peer in paused):
                session = present[self._rng.choice(paused)]
                assert session.info
                host.on_trial, host.trial_at = True, now + HEALTH.trial_wait_s
                lend = Lend(function.name, session.member, session.info.capacity)
                self._out.send(self._rng.choice(lenders), lend)
            elif lenders:  # its failures, or its last trial, are still on their way
                host.trial_at = now + HEALTH.look_again_s / 4
            else:
                host.trial_at = now + HEALTH.look_again_s
            self.deadline = min(self.deadline, host.trial_at)
