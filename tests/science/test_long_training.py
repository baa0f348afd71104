"""The manual's PyTorch training gives the same weights however it is interrupted."""

import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "long-calls.md").read_text()
TRAIN = re.search(r"^def train.*?(?=```)", MANUAL, re.MULTILINE | re.DOTALL)[0]
IMPORTS = (
    "import torch\nfrom torch import nn\nfrom torch.utils.data import DataLoader, TensorDataset\n"
)


@pytest.mark.slow
def test_the_training_passes_check_resume_and_equals_the_serial_one(farm):
    check = """
resumed, serial = swimpool.check_resume(train, 0.01, epochs=5), train(0.01, epochs=5)
print(all(torch.equal(resumed[name], serial[name]) for name in serial))
"""
    farm.write(IMPORTS + "torch.set_num_threads(1)\n" + TRAIN + check)
    script = farm.start(SWIMPOOL_RUN=None)
    assert (script.wait(), script.out) == (0, "True\n")
