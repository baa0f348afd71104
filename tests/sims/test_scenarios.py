import json
import os
import subprocess
import sys

import pytest

from swimpool.sims import soak
from swimpool.sims.cluster.world import World
from swimpool.sims.report.metrics import measure, metrics
from swimpool.sims.scenarios.batch_scheduler import Action, play
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import SCENARIOS, Spec
from swimpool.sims.workload import Workload


def checked(spec):
    run = simulate(spec)
    assert not run.violation, run.complaint()
    return metrics(run)


@pytest.mark.parametrize("directory", [True, False])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_scenario_finishes_and_loses_nothing(scenario, directory):
    found = checked(Spec(scenario, peers=6, calls=72, call_time=2.0, directory=directory))
    assert (found["finished"], found["lost"]) == (True, 0)
    assert found["outputs"] == 1 or not directory


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 100, 20))]
)
def test_chaos_breaks_no_promise(first):
    found = [checked(Spec("chaos", seed)) for seed in range(first, first + 20)]
    assert all(run["lost"] == 0 or run["failure"] for run in found)
    # The faults are real ones.
    assert sum(run["deaths"] for run in found) > 20
    assert sum(run["seeds"] for run in found) > 20
    assert any(run["liveness_phase_at_s"] for run in found)


@pytest.mark.parametrize("directory", [True, False])
def test_a_calm_run_repeats_nothing_and_wastes_little(directory):
    found = checked(Spec("calm", peers=12, calls=1200, call_time=1.0, directory=directory))
    assert found["duplicates"] == 0
    assert found["efficiency"] >= 0.97


def test_peers_that_live_thirty_calls_are_ninety_percent_efficient():
    found = checked(Spec("preempt", peers=8, calls=800))
    assert found["deaths"] > 15
    assert found["efficiency"] >= 0.9


def test_quick_calls_in_generations_run_once_each():
    found = checked(Spec(peers=4, workers=2, calls=8000, call_time=0.0005, generations=4))
    assert (found["finished"], found["duplicates"]) == (True, 0)


@pytest.mark.slow
def test_a_seed_gives_the_same_run_under_any_hash_seed():
    code = (
        "from swimpool.sims.scenarios.run import simulate;"
        "from swimpool.sims.scenarios.spec import Spec;"
        "from swimpool.sims.report.metrics import metrics; import json;"
        "print(json.dumps([metrics(simulate(Spec('chaos', s))) for s in range(8)]))"
    )
    one, other = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": hash_seed}
        )
        for hash_seed in ("1", "2")
    )
    assert one == other
    assert len({run["trace_hash"] for run in json.loads(one)}) == 8


def test_a_schedule_is_played_as_written():
    world = World(Workload(calls=60, call_s=1.0))
    schedule = [Action(0.0, "start", element) for element in range(4)]
    schedule += [Action(3, "kill", 0), Action(4, "stop", 1), Action(6, "continue", 1)]
    play(world, [*schedule, Action(7, "evict", 2), Action(8, "start", 9)])
    world.finish()
    killed, stopped, evicted, _, late = world.trace.peers
    assert (killed.ended_at, stopped.stops, late.started_at) == (3, [[4, 6]], 8)
    assert 7 <= evicted.ended_at < 7.5
    assert measure(world)["lost"] == 0


def test_a_schedule_cannot_harm_what_it_has_not_started():
    with pytest.raises(ValueError, match="before that element's start"):
        play(World(Workload()), [Action(1, "kill", 0), Action(2, "start", 0)])


def test_the_soak_runs_its_seeds_in_several_processes(capsys):
    assert soak.main(["--seeds", "0:5", "--jobs", "2"]) == 0
    assert capsys.readouterr().out.startswith("--scenario chaos --seeds 0:5\n5 seeds in ")


def test_the_soak_starts_from_a_random_seed_and_prints_it(capsys, monkeypatch):
    tried = []
    monkeypatch.setattr(soak, "_try", lambda spec: tried.append(spec.seed) or ("finished", None))
    for _ in range(2):
        soak.main(["--seeds", "3", "--jobs", "1"])
        assert f"--seeds {tried[-3]}:{tried[-1] + 1}\n" in capsys.readouterr().out
    assert len(set(tried)) == 6


def test_the_soak_explains_a_bad_range(capsys):
    with pytest.raises(SystemExit):
        soak.main(["--seeds", "9:3"])
    assert "Write it as 0:10000" in capsys.readouterr().err


def test_an_heir_that_was_seed_counts_as_having_the_results_of_its_own_log():
    assert checked(Spec("chaos", 8868))["finished"]
