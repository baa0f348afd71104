"""The shell script that every element runs. No scheduler ever parses the user's arguments."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from shlex import join, quote

from swimpool.script.settings import LABEL_VARIABLE, LAUNCH_FOLDER_VARIABLE

KILL_AFTER_S = 30

# These describe a job that the submitting shell is in, and would pass for the element's own.
_OF_A_JOB = re.compile(
    r"""_SWIMPOOL_.* | SLURM_(?!CONF$|CONF_SERVER$|CLUSTERS$|JWT$).* | SLURMD_.* | SRUN_DEBUG
    | SGE_(TASK|O|JOB|STD...|CWD|HGR)_.* | JOB_(ID|NAME|SCRIPT) | NSLOTS | NHOSTS | NQUEUES
    | PE_HOSTFILE | RESTARTED | LSB_(JOB|DJOB_|MCPU_|HOSTS|RESTART|EFFECTIVE_).* | LS_SUBCWD
    | PBS_(JOB|ARRAY|O_|NUM_|NODE|NP|GPUFILE|WALLTIME|TASKNUM|ENVIRONMENT).* | NCPUS
    | _CONDOR_(JOB_|MACHINE_AD|SCRATCH_DIR|SLOT|ANCESTOR_|CHIRP_).* | BATCH_SYSTEM
    | CCP_(JOB|TASK|NUMCPUS|NODES|WORKDIR).* | AWS_BATCH_.* | OMPI_COMM_.* | PMIX?_.*
    | (CUDA|ROCR)_VISIBLE_DEVICES""",
    re.VERBOSE,
)
# These belong to the login host or to its shell, which may not even let them be set.
_OF_A_HOST = re.compile(
    r"HOST(NAME)?|DISPLAY|SSH_.*|XDG_(RUNTIME_DIR|SESSION_.*)|DBUS_.*|KRB5CCNAME"
    r"|(OLD)?PWD|_|SHLVL|SHELLOPTS|BASHOPTS|BASH_VERSINFO|E?UID|PPID|OPTIND|IFS"
)
_SCHEDULER_FIRST = ("TMPDIR", "TMP", "TEMP")


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _OF_A_JOB.fullmatch(name)}


def python(command: Sequence[str]) -> list[str]:
    return [sys.executable, *["--"] * command[0].startswith("-"), *command]


def render(
    command: Sequence[str],
    variables: Mapping[str, str],
    log_prefix: str,
    label_prefix: str = "",
    enforced_s: int | None = None,
    ended_mark: str | None = None,
) -> str:
    """The script takes the element's index and, optionally, an address to bind to."""
    lines = [
        "#!/bin/sh",
        f"(umask 077 && mkdir -p {quote(os.path.dirname(log_prefix))})",
        f'exec >>{quote(log_prefix)}"$1".out 2>&1',
        f"cd {quote(os.getcwd())} || exit 1",
    ]
    if ended_mark:  # with no run directory to tell it, a late element would begin the run again
        lines.append(
            f"[ ! -e {quote(ended_mark)} ] || {{ echo 'swimpool: the run has ended'; exit 0; }}"
        )
    for name, value in variables.items():
        if name.isascii() and name.isidentifier() and not _OF_A_HOST.fullmatch(name):
            unless_set = f'[ -n "${name}" ] || ' * (name in _SCHEDULER_FIRST)
            lines.append(f"{unless_set}export {name}={quote(value)}")
    lines += [
        f'export {LABEL_VARIABLE}="{label_prefix}$1"',
        '[ -z "$2" ] || export SWIMPOOL_BIND="$2"',
        # By exec, so that a signal for the job's shell reaches the script.
        f"exec {f'timeout -k {KILL_AFTER_S} {enforced_s} ' * bool(enforced_s)}"
        f"{join(python(command))} </dev/null",
    ]
    return "\n".join(lines) + "\n"


def needs_no_folder(text: str) -> bool:
    """Whether this script is for a run by mDNS, whose hosts need not see where it was saved."""
    return f"\nexport {LAUNCH_FOLDER_VARIABLE}=" in text


def save(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(file.fileno())


def load(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
