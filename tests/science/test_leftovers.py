"""A replay over files that libraries write from C."""

import pytest

from tests.runs.test_leftovers import named
from tests.runs.test_replay import replayed

CHAIN = """
backend = emcee.backends.HDFBackend("chain.h5")
{reset}
sampler = emcee.EnsembleSampler(4, 1, log_probability, pool=pool, backend=backend)
sampler.run_mcmc(np.random.randn(4, 1) if backend.iteration == 0 else None, 3)
"""
ABOVE = "import emcee, numpy as np\ndef log_probability(x): return -x @ x"


@pytest.mark.parametrize(
    ("reset", "expected"), [("", {"chain.h5"}), ("backend.reset(4, 1)", set())], ids=["on", "anew"]
)
def test_a_chain_is_named_unless_it_is_reset(farm, reset, expected):
    _, second = replayed(farm, CHAIN.format(reset=reset), ABOVE)
    assert named(second) == expected


def test_libraries_that_are_imported_late_are_watched(farm):
    _, second = replayed(
        farm,
        """
import h5py, torch
with h5py.File("anew.h5", "w") as file: file["x"] = 1
with h5py.File(name="grown.h5", mode="a") as file: file[str(len(file))] = 1
torch.save(1 + (torch.load("step.pt") if os.path.exists("step.pt") else 0), "step.pt")
""",
    )
    assert named(second) == {"grown.h5", "step.pt"}
