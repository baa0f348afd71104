"""A run of real peers under faults that are drawn from a seed. It needs the `hosts` rig.

The seed fixes the faults and their order. What they hit also depends on the machine's timing.
"""

import signal
import sys
import time
from random import Random

from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.terms import Terms
from tests.clusters.hosts import on, sh
from tests.farm import wait_for

HOSTS = 4
FIRST_PEERS = 4
MEAN_PAUSE_S = 1.2
LOSS_PERCENT = 10
CALL_S = 0.25
CALLS_PER_FAULT = 12  # so that some runs end amid the faults and others after them
MAX_HARMS_IN_A_ROW = 3  # with no call ending in between; five may rightly fail a run

SCRIPT = """
import random

shape, calls, call_s = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])

def f(x):
    if call_s:
        time.sleep(call_s * random.Random(x).uniform(0.2, 1.8))
        note(x)
    return (x * 7919 + 13) % 10007

def flat(map):
    return list(map(f, range(calls)))

def adaptive(map):
    values = list(range(12))
    for generation in range(calls // 12):
        values = list(map(f, [value + sum(values) + generation for value in values]))
        print(generation, values)
    return values

solve = flat if shape == "flat" else adaptive
if not call_s:
    print(solve(map))
    sys.exit()
with swimpool.Pool() as pool:
    print(solve(pool.map))
    pool.output("author.txt").write_text(f"{os.getpid()}\\n")
    print(os.getpid())
"""


class Chaos:
    def __init__(self, farm, seed, faults):
        self._farm = farm
        self._rng = Random(seed)
        self._faults = faults
        self._arguments = ("flat", "adaptive")[seed % 2], faults * CALLS_PER_FAULT
        self._peers = []
        self._doomed = set()
        self._stopped = []
        self._harms = []  # how many calls had ended at each
        self._began = time.monotonic()

    def run(self):
        """Raises AssertionError if a promise is broken."""
        farm, rng = self._farm, self._rng
        farm.write(SCRIPT)
        serial = farm.start(*self._arguments, 0)
        for _ in range(FIRST_PEERS):
            self._start(rng.random())
        assert serial.wait() == 0
        wait_for(lambda: farm.notes() or not self._awake(), "the first call")
        assert farm.notes(), "every peer ended before its first call"
        weights = {self._kill: 3, self._evict: 2, self._stop: 3, self._continue: 2, self._start: 4}
        weights |= {self._split: 2, self._lose: 2, self._heal: 1}
        for fault in rng.choices(list(weights), list(weights.values()), k=self._faults):
            pause_s, luck = rng.expovariate(1 / MEAN_PAUSE_S), rng.random()
            if not self._is_over():
                time.sleep(pause_s)
                fault(luck)
        self._let_it_finish(heal=rng.random() < 0.6, wake=rng.random() < 0.6)
        self._check(serial.out)

    def _let_it_finish(self, heal, wake):
        """Whatever is not healed or woken now stays as it is until the run has finished."""
        if heal:
            self._heal(0)
        while wake and self._stopped:
            self._continue(0)
        if not self._awake():
            self._start(0)
        wait_for(lambda: self._is_over() or not self._awake(), "the run to finish")
        self._tell("the run is over")
        while self._stopped:
            self._continue(0)

    def _check(self, answer):
        farm = self._farm
        spared = [peer for peer in self._peers if peer not in self._doomed]
        output = farm.finish(spared)
        author = (farm.run / "author.txt").read_text()
        assert output == answer + author, f"the output is {output!r}, not {answer + author!r}"
        terms = Terms(RunDirectory(str(farm.run), Files(print)))
        ends = [term for term in range(1, terms.refresh() + 1) if terms.read(term).end]
        assert ends == [terms.highest], f"terms {ends} of {terms.highest} end the run"
        for peer in self._peers:
            wait_for(lambda: not peer.processes(), f"all of {peer.pid} to go")  # noqa: B023
            # A signal may find Python before the pool has begun to heed it.
            assert peer in self._doomed or "Traceback" not in peer.err, peer.err
            assert "warning" not in peer.err, peer.err
        self._tell(
            f"passed: {len(farm.notes())} runs of {self._arguments[1]} calls, {ends[0]} terms"
        )

    def _is_over(self):
        return (self._farm.run / "stdout").exists()

    def _awake(self):
        harmed = {*self._doomed, *self._stopped}
        return [peer for peer in self._peers if peer.alive and peer not in harmed]

    def _tell(self, what):
        print(f"{time.monotonic() - self._began:5.1f} s  {what}", file=sys.stderr, flush=True)

    def _start(self, luck):
        host = 1 + int(luck * HOSTS)
        self._peers.append(self._farm.start(*self._arguments, CALL_S, under=on(host)))
        self._tell(f"start {self._peers[-1].pid} on node{host}")

    def _harm(self, luck, number):
        """Signals a peer, which is the latest seed about half of the time, and returns it."""
        peers, progress = self._awake(), len(self._farm.notes())
        if not peers or self._harms.count(progress) >= MAX_HARMS_IN_A_ROW:
            self._start(luck)
            return []
        self._harms.append(progress)
        seed = max(peers, key=lambda peer: peer.term)
        peer = seed if luck < 0.35 else peers[int(luck * 1000) % len(peers)]
        self._tell(f"{number.name} to {peer.pid} (term {peer.term})")
        peer.signal(number)
        return [peer]

    def _kill(self, luck):
        self._doomed.update(self._harm(luck, signal.SIGKILL))

    def _evict(self, luck):
        self._doomed.update(self._harm(luck, signal.SIGTERM))

    def _stop(self, luck):
        self._stopped += self._harm(luck, signal.SIGSTOP)

    def _continue(self, luck):
        if self._stopped:
            peer = self._stopped.pop(int(luck * len(self._stopped)))
            self._tell(f"SIGCONT to {peer.pid}")
            peer.signal(signal.SIGCONT)

    def _split(self, luck):
        hosts = Random(luck).sample(range(1, HOSTS + 1), 1 + int(luck * (HOSTS // 2)))
        self._network("net-split", *hosts)

    def _lose(self, luck):
        self._heal(luck)  # losses would add up
        self._network("net-loss", LOSS_PERCENT)

    def _heal(self, luck):
        self._network("net-heal")

    def _network(self, *command):
        self._tell(" ".join(map(str, command)))
        sh(*command)
