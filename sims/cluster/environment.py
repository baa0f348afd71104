"""What all the simulated processes share. Scenarios and tests may change the settings."""

import math
from random import Random

from swimpool.sims.clock import Clock
from swimpool.sims.cluster.directory import RunDirectory
from swimpool.sims.cluster.network import Network
from swimpool.sims.invariants.calls import CallChecks
from swimpool.sims.invariants.durability import DurabilityChecks
from swimpool.sims.invariants.saves import SaveChecks
from swimpool.sims.invariants.terms import TermChecks
from swimpool.sims.invariants.trees import TreeChecks
from swimpool.sims.trace import Trace
from swimpool.sims.workload import CallFault, Program, Workload
from swimpool.stealing.resources import Capacity


class Environment:
    def __init__(self, workload: Workload, random_seed: int, on_disk: bool) -> None:
        self.on_disk = on_disk  # whether there is a run directory
        self.capacities: tuple[Capacity, ...] = ()  # by index, in turn; one worker for each CPU
        self.worker_start_s = 0.1
        self.busy_s = 0.0  # a peer collects events for this long, and then polls once
        self.grace_s = 20.0
        self.calls_may_kill = True
        self.sick: dict[str, CallFault] = {}  # what every call does on these hosts
        self.failing_s = math.inf  # a call that raises or crashes does so within this time
        self.rng = Random(random_seed)
        self.clock = Clock()
        self.trace = Trace(self.clock)
        self.program = Program(workload, self.fork_rng())
        observed = self.clock, self.trace, self.program, on_disk
        self.call_checks = CallChecks(*observed)
        self.term_checks = TermChecks(*observed)
        self.durability = DurabilityChecks(*observed)
        self.save_checks = SaveChecks(*observed)
        self.tree_checks = TreeChecks(*observed)
        self.network = Network(self.clock, self.fork_rng())
        self.directory = RunDirectory(
            self.clock, self.fork_rng(), self.term_checks, self.durability
        )

    def fork_rng(self) -> Random:
        return Random(self.rng.getrandbits(64))
