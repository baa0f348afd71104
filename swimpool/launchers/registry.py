"""Finds a launcher by its name, or by what this host has."""

import importlib
import os
import shutil
from collections.abc import Iterable
from typing import cast

from swimpool.launchers.backends.programs import answer_of, explain
from swimpool.launchers.protocol import Launcher
from swimpool.store.submissions import Submission

ENTRY_POINTS = "swimpool.launchers"
PROBE_S = 10.0
BUILT_IN = {
    "slurm": "slurm:Slurm",
    "gridengine": "gridengine:GridEngine",
    "lsf": "lsf:Lsf",
    "pbs": "pbs:Pbs",
    "torque": "pbs:Torque",
    "htcondor": "htcondor:HtCondor",
    "drmaa": "drmaa:Drmaa",
    "ssh": "direct:Ssh",
    "scyld": "direct:Scyld",
    "hpcpack": "hpcpack:HpcPack",
    "ec2": "ec2:Ec2",
}
SLURM_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
GRID_ENGINE_FILES = ("/var/lib/gridengine/default/common/act_qmaster",)


def load(name: str) -> Launcher:
    if name in BUILT_IN:
        module, _, attribute = BUILT_IN[name].partition(":")
        home = importlib.import_module(f"swimpool.launchers.backends.{module}")
        return cast(Launcher, getattr(home, attribute)())
    from importlib.metadata import entry_points

    others = entry_points(group=ENTRY_POINTS)
    if name not in others.names:
        names = ", ".join(dict.fromkeys(["local", *BUILT_IN, *sorted(others.names)]))
        raise ValueError(f"there is no launcher named {name!r}. Choose one of: {names}.")
    try:
        return cast(Launcher, others[name].load()())
    except Exception as error:
        where = others[name].value
        raise OSError(f"the launcher {name} ({where}) does not load: {explain(error)}") from None


def detect() -> str:
    """Slurm comes first, because it can bring look-alikes of the others' commands."""
    sbatch = shutil.which("sbatch")
    # A distribution's client may be installed with no cluster behind it. A site's own build
    # knows where its settings are.
    if sbatch and (
        _configured(("SLURM_CONF", "SLURM_CONF_SERVER"), SLURM_FILES)
        or os.path.realpath(sbatch) != "/usr/bin/sbatch"
    ):
        return "slurm"
    if shutil.which("bsub"):
        return "lsf"
    if kind := qsub_kind():
        return kind
    if shutil.which("condor_submit"):
        return "htcondor"
    return "scyld" if shutil.which("bpsh") and shutil.which("beomap") else "local"


def qsub_kind() -> str | None:
    """Whether the qsub on the PATH is that of PBS, Torque or Grid Engine."""
    if not shutil.which("qsub"):
        return None
    # Grid Engine has no such option, and fails.
    version = answer_of(["qsub", "--version"], patience_s=PROBE_S, with_errors=True)
    if "pbs_version" in version:
        return "pbs"
    if version.lower().lstrip().startswith("version:"):
        return "torque"
    return "gridengine" if _configured(("SGE_ROOT",), GRID_ENGINE_FILES) else None


def _configured(variables: Iterable[str], files: Iterable[str]) -> bool:
    return any(map(os.environ.get, variables)) or any(map(os.path.exists, files))


def has_elements(record: Submission) -> bool:
    """Whether any element of a submission is known to be queued or running."""
    try:
        return any(load(record.launcher).state(record.array, record.job))
    except Exception:  # a scheduler that this host cannot ask must not bar the run for good
        return False
