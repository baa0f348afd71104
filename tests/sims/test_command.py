import json
import sys

import pytest
from click.testing import CliRunner

from swimpool.cli.sim import sim as command
from swimpool.sims.plot import draw
from swimpool.sims.report.summary import timeline
from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import SCENARIOS, Spec
from swimpool.sims.timeline import Activity, Bar, Timeline

SMALL = "--peers 4 --calls 24 "


def sim(words):
    return CliRunner().invoke(command, words.split())


def test_the_json_has_the_figures():
    found = json.loads(sim(SMALL + "--scenario preempt --lifetime 10 --json").output)
    assert (found["finished"], found["lost"], found["calls"]) == (True, 0, 24)
    assert 0 < found["efficiency"] < 1
    assert found["duplicates"] > 0
    assert found["messages_per_peer_s"] > 1
    assert 0 < found["seed_steal_share"] <= 1
    assert found["detection_s"]["mean"] > 0
    assert found["takeover_s"]["count"] > 0
    assert found == json.loads(
        sim(found["command"].removeprefix("swimpool sim") + " --json").output
    )


def test_the_throttle_and_the_call_time_decide_the_makespan():
    found = json.loads(sim(SMALL + "--throttle 2 --call-time 3 --spread 0 --json").output)
    assert found["makespan_s"] == pytest.approx(36, abs=0.5)


def test_a_run_that_its_cluster_cannot_finish_says_so():
    output = sim("--peers 1 --calls 1 --call-time 20 --time-limit 10").output
    assert "only after the faults had stopped" in output


def test_a_long_run_shows_progress(monkeypatch):
    monkeypatch.setattr(sys.modules["swimpool.cli.sim"], "PROGRESS_EVERY_S", 0.0)
    assert "24 of 24 calls begun, 4 peers alive" in sim(SMALL).output


def test_the_help_lists_the_scenarios():
    output = sim("--help").output
    assert all(f"  {name} " in output for name in SCENARIOS)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--scenario storm", "--scenario cannot be 'storm'. Choose from calm, "),
        ("--deaths slow", "Choose from mixed, kill"),
        ("--peers 0", "--peers is 0. Give a number, more than 0."),
        ("--call-time nan", "--call-time is nan"),
        ("--time-limit inf", "--time-limit is inf"),
        ("--spread -1", "--spread is -1.0. Give a number, 0 or more."),
        ("--plot run.doc", "End its name with .png"),
        ("--plot no/such/folder/run.png", "Create it first"),
    ],
)
def test_a_bad_option_is_explained(words, complaint):
    result = sim(words)
    assert result.exit_code == 2
    assert complaint in result.output


def test_a_plot_without_matplotlib_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = sim(f"--plot {tmp_path}/run.png")
    assert result.exit_code == 1
    assert "pip install matplotlib" in result.output


def test_the_plot_is_written(tmp_path):
    assert sim(SMALL + f"--scenario seed-killer --plot {tmp_path}/run.png").exit_code == 0
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_the_timeline_shows_each_call_once_as_work():
    drawn = timeline(simulate(Spec("suspend", peers=4, calls=80, lifetime=40.0)))
    assert {bar.activity for bar in drawn.bars} == set(Activity)
    assert sum(bar.activity is Activity.WORK for bar in drawn.bars) == 80
    assert drawn.steals
    assert drawn.deaths


def test_a_timeline_needs_no_simulator_and_its_text_stays_text():
    figure = draw(Timeline("$\\oops$", "$_$", ("$^$",), (Bar(0, 0.0, 2.0, Activity.WORK),)))
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["call"]
