"""The checks can fail: each test breaks the core in one way, and the simulator must notice."""

import shlex
from dataclasses import replace

import pytest
from click.testing import CliRunner

from swimpool.cli.sim import sim
from swimpool.sims import soak
from swimpool.sims.cluster.world import World
from swimpool.sims.invariants.check import Violation
from swimpool.sims.scenarios import run
from swimpool.sims.scenarios.spec import Spec
from swimpool.sims.workload import CallFault, Workload
from swimpool.stealing.execution.deque import RangeDeque
from swimpool.stealing.execution.dispatch import Dispatcher
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.execution.failures import Failures
from swimpool.stealing.execution.parent import Parent
from swimpool.stealing.execution.reporter import Reporter
from swimpool.stealing.execution.run_queue import RunQueue
from swimpool.stealing.execution.supervisor import Supervisor
from swimpool.stealing.execution.worker_pool import WorkerPool
from swimpool.stealing.execution.worker_state import GivenCalls
from swimpool.stealing.ledger.saves import Saves
from swimpool.stealing.ledger.state import Ledger
from swimpool.stealing.protocol.effects import Discard
from swimpool.stealing.protocol.ranges import Demand
from swimpool.stealing.replay import Replay
from swimpool.stealing.resources import Needs
from swimpool.stealing.seed import seed
from swimpool.stealing.seed.families import Families
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.seed.log import DirectoryLog
from swimpool.stealing.seed.recovery import Recovery
from swimpool.stealing.seed.script_service import ScriptService
from swimpool.stealing.settings import RECOVERY
from tests.sims.worlds import assert_finishes, working


@pytest.fixture(autouse=True)
def impatience(monkeypatch):
    monkeypatch.setattr(run, "STALL_S", 150.0)


def caught(scenario="chaos", **settings):
    for number in range(40):
        outcome = run.simulate(Spec(scenario, number, **{"peers": 4, **settings}))
        if outcome.violation:
            return outcome
    pytest.fail("the simulator has not noticed")


def call_results_safe_at_once(monkeypatch):
    real = Followers.on_logged
    monkeypatch.setattr(Followers, "on_logged", lambda self, peer, n, _: real(self, peer, n, 0))


@pytest.mark.parametrize("directory", [True, False])
def test_calling_a_result_safe_too_early(monkeypatch, directory):
    call_results_safe_at_once(monkeypatch)
    assert caught(directory=directory).violation.invariant == "safe means safe"


def test_dropping_a_range_whose_holder_died(monkeypatch):
    monkeypatch.setattr(Recovery, "_end_audit", lambda self, peer: None)
    violation = caught().violation
    assert violation.invariant == "the run ends"
    assert "The history of call" in str(violation)


@pytest.mark.slow
def test_dropping_a_range_that_was_lost_in_transit(monkeypatch):
    real = Executor._on_grant
    lost = []

    def lose_one(self, victim, grant, now):
        if lost or not grant.ranges or victim == self._me:
            real(self, victim, grant, now)
        else:
            lost.append(grant)

    monkeypatch.setattr(Executor, "_on_grant", lose_one)
    assert not run.simulate(Spec(peers=3, calls=9)).violation  # the seed asks, and mends it
    assert lost.pop()
    monkeypatch.setattr(Recovery, "on_disowned", lambda self, moves: None)
    assert caught("calm", peers=3, calls=9).violation.invariant == "the run ends"


def test_keeping_what_was_stolen(monkeypatch):
    real = RangeDeque.steal_share

    def copy_half(self, demand, shares):
        loot = real(self, demand, shares)
        for stolen in loot:
            self.push(stolen.part(stolen.start, stolen.start + 1))
        return loot

    monkeypatch.setattr(RangeDeque, "steal_share", copy_half)
    assert caught("calm", directory=False).violation.invariant == "once without faults"


def test_delivering_a_result_twice(monkeypatch):
    real = ScriptService.flush

    def stutter(self):
        self._deliveries += self._deliveries[:1]
        real(self)

    monkeypatch.setattr(ScriptService, "flush", stutter)
    assert caught().violation.invariant == "one accepted result"


def test_filing_a_result_under_the_wrong_call(monkeypatch):
    real = GivenCalls.pop_front

    def off_by_one(self, calls):
        done = real(self, calls)
        return replace(done, start=done.start - 1, stop=done.stop - 1) if done.start else done

    monkeypatch.setattr(GivenCalls, "pop_front", off_by_one)
    assert caught("calm").violation.invariant == "right results"


def test_a_new_seed_that_ignores_the_ledger(monkeypatch):
    monkeypatch.setattr(Ledger, "replay", lambda self, entries, this_launch=True: None)
    assert caught("walltime").violation.invariant == "safe results stand"


def test_ending_the_run_before_the_ledger_is_on_disk(monkeypatch):
    monkeypatch.setattr(seed.Seed, "end", property(lambda self: self._end and self._end[0]))
    monkeypatch.setattr(DirectoryLog, "on_synced", lambda self, term: None)
    assert caught("calm").violation.invariant == "the end is durable"


def test_giving_up_on_a_call_after_one_death(monkeypatch):
    monkeypatch.setattr(RECOVERY, "deaths_to_fail", 1)
    assert caught("preempt", lifetime=20.0).violation.invariant == "just failures"


def test_failing_the_run_after_one_dead_script(monkeypatch):
    monkeypatch.setattr(RECOVERY, "script_deaths_to_fail", 1)
    assert caught().violation.invariant == "just failures"


def test_stealing_a_repeat_back_to_its_sick_host(monkeypatch):
    real = Demand.takes
    monkeypatch.setattr(Demand, "takes", lambda self, r: real(self, replace(r, avoid_hosts=())))
    world = World(Workload(calls=4, think_s=1.0, needs=Needs(retries=1)))
    world.failing_s = 0.1
    world.sicken("sick")
    for host in ("sound", "sick", "sick", "sick"):
        world.start(host=host)
    with pytest.raises(Violation, match="repeats move"):
        world.finish()


def test_failing_a_whole_job_for_one_bad_argument(monkeypatch):
    real = Failures.on_cannot_load

    def blame_all(self, skipped, event, now):
        real(self, skipped, replace(event, function_at_fault=True), now)

    monkeypatch.setattr(Failures, "on_cannot_load", blame_all)
    world = World(Workload(calls=3, singles=3, call_faults={0: CallFault.UNLOADABLE}))
    world.start()
    with pytest.raises(Violation, match="right results"):
        world.finish()


def replay_in_other_blocks():
    world = working(2, calls=40, job_calls=10, regroups=True)
    world.run(3)
    world.seed.kill()
    assert_finishes(world)


def test_matching_a_call_with_another_in_the_ledger(monkeypatch):
    real = Replay._match

    def back_to_front(self, block):
        matches = real(self, block)
        return dict(zip(matches, reversed(matches.values()), strict=True))

    replay_in_other_blocks()
    monkeypatch.setattr(Replay, "_match", back_to_front)
    with pytest.raises(Violation, match="right results"):
        replay_in_other_blocks()


def test_matching_only_whole_jobs(monkeypatch):
    monkeypatch.setattr(Replay, "_match", lambda self, block: {})
    with pytest.raises(Violation, match="known calls are reused"):
        replay_in_other_blocks()


def test_machines_that_talk_to_each_other_for_ever(monkeypatch):
    monkeypatch.setattr("swimpool.stealing.peer.MAX_ROUNDS", 10)
    monkeypatch.setattr(Reporter, "poll", lambda self, now: self._out.send(self._out.me, None))
    assert caught().violation.invariant == "no spinning"


def test_a_deadline_that_never_moves(monkeypatch):
    real = Reporter.poll

    def restless(self, now):
        real(self, now)
        self.deadline = now

    monkeypatch.setattr(Reporter, "poll", restless)
    assert caught().violation.invariant == "no spinning"


def test_a_violation_prints_a_command_that_reproduces_it(monkeypatch):
    call_results_safe_at_once(monkeypatch)
    outcome = caught(directory=True, call_time=0.5)
    command = outcome.complaint().splitlines()[-1].removeprefix("To see it again: swimpool sim ")
    again = CliRunner().invoke(sim, shlex.split(command))
    assert again.exit_code == 1
    assert outcome.complaint() in again.output


def test_the_soak_fails_on_a_violation(monkeypatch, capsys):
    call_results_safe_at_once(monkeypatch)
    assert soak.main(["--seeds", "0:2", "--scenario", "calm", "--jobs", "1"]) == 1
    assert "swimpool sim --scenario calm --seed 1" in capsys.readouterr().out


def test_counting_the_deaths_of_a_call_that_advances(monkeypatch):
    real = Saves.add
    monkeypatch.setattr(Saves, "add", lambda self, saved: real(self, saved) and False)
    monkeypatch.setattr(Saves, "advanced_on", property(lambda _: b"", lambda *_: None))
    sizes = {"calls": 3, "call_time": 200.0, "lifetime": 15.0, "deaths": "kill"}
    assert caught("preempt", **sizes, save_time=0.1).violation.invariant == "just failures"


def test_discarding_states_before_the_result_is_safe(monkeypatch):
    monkeypatch.setattr(Reporter, "discard_when_safe", lambda self, f: self._out.emit(Discard(f)))
    assert caught(directory=True).violation.invariant == "saved work stands"


def test_handing_a_call_back_while_it_is_saving(monkeypatch):
    real = Executor.hand_back_all
    monkeypatch.setattr(Executor, "hand_back_all", lambda self, _, now: real(self, (), now))
    sizes = {"calls": 2, "call_time": 30.0, "lifetime": 20.0, "deaths": "evict"}
    assert caught("preempt", **sizes, save_time=1.0).violation.invariant == "saved work stands"


def test_resuming_from_the_older_state(monkeypatch):
    real = Saves.states
    monkeypatch.setattr(Saves, "states", lambda *arguments: real(*arguments)[::-1])
    sizes = {"calls": 3, "call_time": 30.0, "lifetime": 20.0, "deaths": "evict"}
    found = caught("preempt", **sizes, save_time=0.1, directory=False)
    assert found.violation.invariant == "saved work stands"


def test_letting_descendants_outlive_their_parent(monkeypatch):
    monkeypatch.setattr(Supervisor, "kill_if_long", lambda *_: None)
    world = World(Workload(calls=2, descendants=30, call_s=5.0, spread=1.0, races=1.0), workers=8)
    world.start()
    with pytest.raises(Violation, match="descendants end"):
        world.finish()


def test_starting_a_process_for_each_waiting_parent(monkeypatch):
    monkeypatch.setattr(WorkerPool, "least_depth", lambda self: 0)
    monkeypatch.setattr(Dispatcher, "_run_child_in", lambda *_: None)
    monkeypatch.setattr(RunQueue, "in_turn", lambda self, **_: list(self._deques.values()))
    world = World(Workload(calls=60, descendants=120, fanout=1))
    world.start()
    with pytest.raises(Violation, match="few processes"):
        world.finish()


def test_never_sending_a_parent_the_results_of_its_stolen_children(monkeypatch):
    monkeypatch.setattr(Families, "flush", lambda self: None)
    assert caught("tree", calls=40).violation.invariant == "the run ends"


def test_giving_a_parent_a_result_twice(monkeypatch):
    real = Parent.take
    monkeypatch.setattr(Parent, "take", lambda self, a: (real(self, a), self.arrived.append(a)))
    assert caught("tree", calls=40).violation.invariant == "one accepted result"


def test_keeping_the_result_of_a_lost_body(monkeypatch):
    monkeypatch.setattr(Ledger, "_void", lambda *_: False)
    world = World(Workload(calls=12, stage_calls=4, lost_bodies=frozenset({1})))
    world.start()
    with pytest.raises(Violation, match="the ledger has another for call 1"):
        world.finish()
