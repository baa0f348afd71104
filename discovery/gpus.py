"""Which GPUs are this process's own, by the names that CUDA or ROCm knows them by."""

import os
import re
from collections.abc import Callable, Iterable, Mapping

from swimpool.discovery.schedulers import Element
from swimpool.store.files import names_in

GPUS_VARIABLE = "_SWIMPOOL_GPUS"  # how many `swimpool launch` asked for
CUDA, ROCM = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_NO_GPU = ("", "-1", "10000", "NoDevFiles")  # the ways in which schedulers hide every device
# With these, a device that a process can open is its own: mpirun allots none, and a job of AWS
# Batch is a container. Under the other schedulers it may be another job's.
_UNSHARED = ("mpirun", "awsbatch")
# Grid Engine exports each resource map that a job was granted, under the site's name for it.
_GRID_ENGINE_MAP = r"(?i)SGE_HGR_(?!TASK_|.*mem).*(gpu|cuda).*"


def find_gpus(
    element: Element | None,
    environ: Mapping[str, str],
    root: str | os.PathLike[str],
    warn: Callable[[str], None],
) -> tuple[tuple[str, ...], str]:
    """Returns the GPUs, and the variable that restricts a process to some of them."""
    is_amd = os.path.exists(os.path.join(root, "dev/kfd"))
    variable = ROCM if is_amd and (ROCM in environ or CUDA not in environ) else CUDA
    devices = _open_devices(root)
    if variable in environ:
        gpus = _distinct(environ[variable].split(","))
    else:
        gpus = _granted(element, environ, devices, variable, warn)
    if element and (variable not in environ or _is_whole(len(gpus), environ, devices)):
        gpus = gpus[element.local_rank :: element.local_ranks]
    return gpus, variable


def _is_whole(listed: int, environ: Mapping[str, str], devices: int) -> bool:
    """Whether these are all the job's GPUs on this host, for its ranks to divide among them.

    Otherwise srun or a wrapper has made the list for this rank alone.
    """
    if "gpu" in environ.get("SLURMD_TRES_BIND", ""):
        return False
    return str(listed) == environ.get("SLURM_GPUS_ON_NODE", str(devices))


def _granted(
    element: Element | None,
    environ: Mapping[str, str],
    devices: int,
    variable: str,
    warn: Callable[[str], None],
) -> tuple[str, ...]:
    """The GPUs of a process for which `variable` is not set."""
    everything = tuple(map(str, range(devices)))
    if element is None or element.scheduler in _UNSHARED:
        # It can also be a word such as "all" or "void", which says nothing of the devices.
        listed = _distinct(environ.get("NVIDIA_VISIBLE_DEVICES", "").split(","))
        named = tuple(name for name in listed if re.fullmatch(r"\d+|(GPU|MIG)-.+", name))
        return named if named and not 0 < devices <= len(named) else everything
    maps = sorted(name for name in environ if re.fullmatch(_GRID_ENGINE_MAP, name))
    ids = _distinct(environ[maps[0]].split()) if maps else ()
    asked = environ.get(GPUS_VARIABLE, "")
    count = len(ids) or (int(asked) if re.fullmatch(r"[0-9]{1,9}", asked) else 0)
    if 0 < devices <= count:  # the job is confined to its own, which CUDA then numbers from 0
        return everything
    named = _distinct(map(_cuda_name, ids))
    if count and not named:
        warn(
            f"this job asked for GPUs, but {element.scheduler} does not say which of the host's "
            f"are its own, so calls that need one do not run here. Have the job set {variable}, "
            "as your site's guide says, for instance with --setup."
        )
    return named


def _cuda_name(resource_id: str) -> str:
    """A site names its devices as it likes: "1", "gpu1", or by UUID."""
    found = re.fullmatch(r"((?:GPU|MIG)-[0-9a-f]{8}.*)|\D*(\d+)", resource_id)
    return (found[1] or found[2]) if found else ""


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in map(str.strip, names) if name not in _NO_GPU))


def _open_devices(root: str | os.PathLike[str]) -> int:
    """How many NVIDIA devices this process may open. A cgroup can bar some that /dev lists."""
    names = [name for name in names_in(f"{root}/dev") if re.fullmatch(r"nvidia\d+", name)]
    return sum(os.access(f"{root}/dev/{name}", os.R_OK | os.W_OK) for name in names)
