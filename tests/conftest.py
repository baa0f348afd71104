import os

import pytest
from hypothesis import HealthCheck, settings

from tests.farm import Farm
from tests.rigs.harness import pytest_collection_modifyitems, rigs_around  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These are slow, or need large libraries or Hadoop, so they run only by name.
collect_ignore = ["hdfs", "science"]

JOB_PREFIXES = ("SLURM_", "SGE_", "PBS_", "LSB_", "_CONDOR_", "AWS_BATCH_", "CCP_", "OMPI_", "PMI")
CLUSTER_SETTINGS = ("SLURM_CONF", "SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")

# The tests may themselves run inside a job, and must not join its run or leave loopback. A rig has
# a network of its own, and there the environment is that of a user on a login node.
kept = CLUSTER_SETTINGS if rigs_around() else ()
for name in list(os.environ):
    if name.startswith(("SWIMPOOL_", *JOB_PREFIXES)) and name not in kept:
        del os.environ[name]
if not rigs_around():
    os.environ["SWIMPOOL_BIND"] = "127.0.0.1"


@pytest.fixture
def farm(tmp_path):
    farm = Farm(tmp_path)
    yield farm
    farm.clean_up()
