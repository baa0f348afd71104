"""Libraries' values reach a worker, work there, come back, and count by their content."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.science.samples import SAMPLES

ROOT = Path(__file__).parents[2]
CASES = [
    (library, f"{name} in a {place}")
    for library, (_, samples) in SAMPLES.items()
    for name in samples
    for place in ("script", "module")
]
each_case = pytest.mark.parametrize(("library", "case"), CASES)


def run_survey(library, folder):
    def run(mode, seed):
        done = subprocess.run(
            [sys.executable, "-m", "tests.science.survey", library, mode],
            cwd=folder,
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return {"calls": run("calls", "1"), "keys": run("keys", "2")}


@pytest.fixture
def survey(computed_once, library):
    return computed_once(library, functools.partial(run_survey, library))


@each_case
def test_it_works_as_in_the_script(survey, case):
    found = survey["calls"][case]
    assert found["captured"] == found["argument"] == found["serial"]
    if case.startswith("hdf5"):
        assert "Read what is needed into an array" in found["result"]
    else:
        assert found["result"] == found["serial"]


@each_case
def test_its_fingerprint_goes_by_content(survey, case):
    here, there = survey["calls"][case], survey["keys"][case]
    assert isinstance(here["keys"], list)
    assert here["keys"] == there["keys"]
    assert set(there["keys"]).isdisjoint(there["other"])
    if not case.startswith(("groups", "udf")):  # these count with their caches
        assert here["used"] == here["unused"]
