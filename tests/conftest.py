import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The tests may themselves run inside a job, and must not join its run or leave loopback.
for name in list(os.environ):
    if name.startswith(("SWIMPOOL_", "SLURM_", "SGE_", "PBS_", "LSB_", "OMPI_", "PMI")):
        del os.environ[name]
os.environ["SWIMPOOL_BIND"] = "127.0.0.1"
