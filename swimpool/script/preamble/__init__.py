"""Checks the code above `Pool()`, which every element runs, for common mistakes.

`import swimpool` imports this file, so it imports nothing heavy.
"""

import os
import sys

# An element has at least one of these: the name of its run, or its index.
ELEMENT_VARIABLES = (
    "SWIMPOOL_RUN",
    "SLURM_ARRAY_TASK_ID",
    "SGE_TASK_ID",
    "LSB_JOBINDEX",
    "PBS_ARRAYID",
    "PBS_ARRAY_INDEX",
    "AWS_BATCH_JOB_ARRAY_INDEX",
    "CCP_TASKINSTANCEID",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
    "_CONDOR_JOB_AD",
)


def leave_if_late() -> None:
    """Ends this process if it is an element of a run that has ended."""
    is_script = sys.argv[:1] not in ([], [""], ["-c"])  # peers and workers start with -c
    if is_script and any(name in os.environ for name in ELEMENT_VARIABLES):
        from swimpool.script.preamble import early_exit

        early_exit.leave_if_ended()
