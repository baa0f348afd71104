"""The examples, run as their readers would. demo.py is in test_installed.py."""

import csv
import math
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def lines_of(element):
    assert (element.wait(), element.err) == (0, "")
    return element.out.splitlines()


def run(farm, name):
    return lines_of(farm.spawn(sys.executable, EXAMPLES / name, SWIMPOOL_MAX_WORKERS=2))


@pytest.mark.slow
def test_the_sweep_agrees_with_onsager_in_the_cold_and_melts_in_the_heat(farm):
    rows = csv.DictReader(run(farm, "sweep.py"))
    found = {float(row["temperature"]): float(row["magnetisation"]) for row in rows}
    assert list(found) == pytest.approx([1.5 + step / 20 for step in range(32)])
    exact = {t: (1 - math.sinh(2 / t) ** -4) ** (1 / 8) for t in found if t <= 2}
    assert {t: found[t] for t in exact} == pytest.approx(exact, abs=0.02)
    assert max(m for t, m in found.items() if t >= 2.8) < 0.3


def test_the_bisections_find_the_exact_levels(farm):
    assert run(farm, "bisections.py") == [f"E{n} = {n}.5000" for n in range(8)]


@pytest.mark.slow
def test_the_nested_bisections_find_the_exact_depths(farm):
    depths = [line.rpartition(" ")[2] for line in run(farm, "nested.py")]
    assert depths == ["1.0", "3.0", "6.0", "10.0"]


def test_the_pipeline_finds_the_tone(farm):
    assert run(farm, "pipeline.py") == ["the tone is at 440.0 Hz"]


def test_evolution_recovers_the_parameters(farm):
    assert run(farm, "evolution.py") == ["amplitude = 2.50", "damping = 0.30", "frequency = 7.00"]


@pytest.mark.slow
def test_the_search_finds_the_best_model(farm):
    assert run(farm, "search.py") == ["accuracy 0.976 with {'C': 10, 'gamma': 0.001}"]


def test_the_commands_count_primes_in_the_files_order(farm):
    counts = lines_of(farm.command("sh", EXAMPLES / "commands.txt", "-j2"))
    assert counts == ["1000000 78498", "100000 9592", "10000 1229", "1000 168"]


@pytest.mark.slow
def test_annealing_finds_the_circle_and_passes_its_own_check(farm):
    shortest = 80 * math.sin(math.pi / 40)
    assert run(farm, "annealing.py") == [f"the shortest tour is {shortest:.4f} long"]
    checked = farm.spawn(sys.executable, EXAMPLES / "annealing.py", "--check")
    assert lines_of(checked) == ["a resumed search gives the same result"]
