"""Which environment variables an element takes from the submitting shell, and past a wrapper."""

import re
from collections.abc import Mapping

# These describe a job that the submitting shell is in, and would pass for the element's own.
_OF_A_JOB = re.compile(
    r"""_SWIMPOOL_.* | SLURM_(?!CONF$|CONF_SERVER$|CLUSTERS$|JWT$).* | SLURMD_.* | SRUN_DEBUG
    | SGE_(TASK|O|JOB|STD...|CWD|HGR)_.* | JOB_(ID|NAME|SCRIPT) | NSLOTS | NHOSTS | NQUEUES
    | PE_HOSTFILE | RESTARTED | LSB_(JOB|DJOB_|MCPU_|HOSTS|RESTART|EFFECTIVE_).* | LS_SUBCWD
    | PBS_(JOB|ARRAY|O_|NUM_|NODE|NP|GPUFILE|WALLTIME|TASKNUM|ENVIRONMENT).* | NCPUS
    | _CONDOR_(JOB_|MACHINE_AD|SCRATCH_DIR|SLOT|ANCESTOR_|CHIRP_).* | BATCH_SYSTEM
    | CCP_(JOB|TASK|NUMCPUS|NODES|WORKDIR).* | AWS_BATCH_.* | OMPI_COMM_.* | PMIX?_.*
    | (CUDA|ROCR|NVIDIA)_VISIBLE_DEVICES""",
    re.VERBOSE,
)
# These belong to the login host or to its shell, which may not even let them be set.
_OF_A_HOST = re.compile(
    r"HOST(NAME)?|DISPLAY|SSH_.*|XDG_(RUNTIME_DIR|SESSION_.*)|DBUS_.*|KRB5CCNAME"
    r"|(OLD)?PWD|_|SHLVL|SHELLOPTS|BASHOPTS|BASH_VERSINFO|E?UID|PPID|OPTIND|IFS"
)
_FUNCTION = re.compile(r"BASH_FUNC_(\w[\w.:+@-]*)(?:%%|\(\))", re.ASCII)  # () is Red Hat's

# Shell patterns for what an element gets back if its wrapper cleans the environment: swimpool's
# settings, what the scheduler says of the job, and how its commands find it to cancel the rest.
PAST_A_WRAPPER = (
    *("SWIMPOOL_*", "_SWIMPOOL_*", "*_VISIBLE_DEVICES"),
    *("SLURM_*", "SGE_*", "JOB_ID", "NSLOTS", "NHOSTS", "LSB_*", "LSF_*", "LS_SUBCWD"),
    *("PBS_*", "NCPUS", "_CONDOR_*", "CONDOR_CONFIG", "CCP_*", "AWS_BATCH_*"),
)


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _OF_A_JOB.fullmatch(name)}


def exportable(environ: Mapping[str, str]) -> dict[str, str]:
    """Those that a script on another host can and should set."""
    return {
        name: value
        for name, value in environ.items()
        if name.isascii() and name.isidentifier() and not _OF_A_HOST.fullmatch(name)
    }


def functions(environ: Mapping[str, str]) -> dict[str, str]:
    """The functions that bash has exported, such as `module`, by name."""
    return {
        found[1]: value
        for name, value in environ.items()
        if (found := _FUNCTION.fullmatch(name)) and value.startswith("() {")
    }
