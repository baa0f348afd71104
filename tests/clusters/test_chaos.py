"""Two short chaos runs. bench/chaos.py makes many longer ones."""

import pytest

from tests.clusters.chaos import HOSTS, Chaos
from tests.rigs.harness import in_rig


@pytest.mark.parametrize("seed", [0, 1], ids=["flat", "adaptive"])
@in_rig("hosts", RIG_HOSTS=HOSTS)
def test_a_run_under_random_faults_gives_the_serial_answer_once(farm, seed):
    Chaos(farm, seed, faults=7).run()
