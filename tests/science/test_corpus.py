"""Scripts as scientists write them give the serial answer, and keep their results in a takeover.

Each entry of corpus/ is a script, or a folder with a sweep.py and the files that it needs.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.farm import Farm, wait_for

HERE = Path(__file__).parent
CORPUS = sorted(HERE.glob("corpus/[a-z]*"))
ARGUMENTS = {"config_argparse": ["--damping", "0.3", "--method", "verlet"]}
# Each of these imports a large library eight times, which another entry uses too.
SLOW = {"astropy_cosmology", "jax_x64", "sklearn_search", "torch_dtype", "xarray_options"}
SLOW |= {"numba_jitclass", "numba_njit", "numba_vectorize"}
# A new seed empties the file that holds these results, so it warns and computes them again.
NOT_KEPT = {"memmap_output": "calls can write to the memmap"}


class Copy(Farm):
    """A folder with one script of the corpus, which has never run there."""

    def __init__(self, entry, folder):
        folder.mkdir()
        super().__init__(folder)
        self.name = entry.stem
        self._arguments = ARGUMENTS.get(self.name, [])
        self._starts = folder.with_suffix(".starts")
        self._starts.touch()
        if entry.is_dir():
            shutil.copytree(entry, folder, dirs_exist_ok=True)
        else:
            shutil.copy(entry, folder / "sweep.py")
        for source in folder.glob("*.c"):
            library = folder / f"lib{source.stem}.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-lm"], check=True)

    @property
    def starts(self):
        """How many calls its workers have started."""
        return self._starts.stat().st_size

    def start_serially(self):
        return self.spawn(sys.executable, "sweep.py", *self._arguments, PYTHONPATH=HERE / "serial")

    def start_counted(self, **variables):
        counting = {"PYTHONPATH": HERE / "counting", "CALL_STARTS": self._starts}
        return self.start(*self._arguments, **counting, **variables)

    def remarks(self):
        """The lines on stderr that are not swimpool's: what was logged, and Python's warnings."""
        lines = {line for element in self.elements for line in element.err.splitlines()}
        return {line for line in lines if not line.startswith("swimpool: ")}

    def warnings(self):
        lines = (line for element in self.elements for line in element.err.splitlines())
        return [line for line in lines if line.startswith("swimpool: warning: ")]


def as_parameter(entry):
    return pytest.param(entry, id=entry.stem, marks=[pytest.mark.slow] * (entry.stem in SLOW))


@pytest.fixture(params=map(as_parameter, CORPUS))
def copies(request, tmp_path):
    copies = [Copy(request.param, tmp_path / way) for way in ("serial", "private", "shared")]
    yield copies
    for copy in copies:
        print(f"=== {copy.folder.name}")
        copy.clean_up()


def output_of(element):
    assert element.wait() == 0
    return element.out


def test_the_answer_is_the_serial_one_and_a_takeover_repeats_one_call(copies):
    serial, private, shared = copies
    alone = private.start_counted(SWIMPOOL_RUN=None, SWIMPOOL_MAX_WORKERS=2)
    answer = output_of(serial.start_serially())
    assert answer
    assert output_of(alone) == answer
    assert (private.warnings(), private.remarks()) == ([], serial.remarks())
    calls = private.starts
    assert calls >= 4

    half = calls // 2
    seed = shared.start_counted(PYTHONHASHSEED=2, HANG_AT_START=half + 1)
    wait_for(lambda: shared.starts > half or not seed.alive, "half of the calls")
    assert seed.alive
    wait_for(lambda: shared.ledger().answered_calls == half, "their results to be in the ledger")
    seed.kill()
    assert shared.finish([shared.start_counted(PYTHONHASHSEED=3)]) == answer
    assert shared.remarks() == serial.remarks()
    if warning := NOT_KEPT.get(shared.name):
        assert shared.warnings()
        assert [line for line in shared.warnings() if warning not in line] == []
    else:
        assert (shared.warnings(), shared.starts) == ([], calls + 1)
