"""What this process may use, which is often far less than the machine has."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from swimpool.discovery.gpus import find_gpus
from swimpool.discovery.schedulers import Element
from swimpool.p2p.record import record
from swimpool.store.files import content_of

MEMORY_VARIABLE = "_SWIMPOOL_MEMORY"  # in MiB, from `swimpool launch`
# With one of these, an OpenMP library binds the process to one CPU as it loads.
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_MASK = "the CPU affinity mask"

_Root: TypeAlias = str | os.PathLike[str]  # the folder that holds dev, proc and sys


@record
class Allowance:
    cpus: int
    cpus_source: str
    memory_bytes: int
    gpus: tuple[str, ...]
    gpu_variable: str  # which lists those that a process sees


def allowance(
    element: Element | None,
    environ: Mapping[str, str],
    warn: Callable[[str], None] = lambda _: None,
    *,
    root: _Root = "/",
) -> Allowance:
    """`warn` is told of CPUs and GPUs that were granted and cannot be used."""
    cpus, source = worker_count(element, root=root)
    if source == _MASK and (complaint := _idle_cpus(cpus, element, environ, root)):
        warn(complaint)
    gpus, variable = find_gpus(element, environ, root, warn)
    return Allowance(cpus, source, _memory_bytes(element, environ, root), gpus, variable)


def _idle_cpus(
    usable: int, element: Element | None, environ: Mapping[str, str], root: _Root
) -> str | None:
    """A warning if the affinity mask is narrower than what was granted.

    It is not widened again, since the library would then bind every worker to the same CPU.
    """
    binding = [name for name in _BINDING_VARIABLES if environ.get(name)]
    if element and element.cpus:
        granted = element.cpus
    elif binding:  # otherwise the mask is the user's own choice, as with taskset
        granted = _parents_cpus()
    else:
        return None
    ceilings = [_quota_cpus(root, folder) for folder in _cgroups(root, "cpu")]
    ceilings += [_cpuset_size(root, folder) for folder in _cgroups(root, "cpuset")]
    granted = min(granted, *filter(None, [*ceilings, os.cpu_count() or 1]))
    if usable >= granted:
        return None
    if binding:
        remedy = f"Unset {' and '.join(binding)}, by which an OpenMP library narrows it at import."
    elif "OMPI_COMM_WORLD_SIZE" in environ:
        remedy = "Give mpirun the option --bind-to none."
    else:
        remedy = (
            "Look for an import or a call of os.sched_setaffinity above Pool() that narrows it, "
            "or for an option of the scheduler that binds tasks to CPUs."
        )
    return (
        f"the CPU affinity mask allows only {usable} of the {granted} CPUs that this script was "
        f"given, so the rest stay idle. {remedy}"
    )


def _parents_cpus() -> int:
    try:
        return len(os.sched_getaffinity(os.getppid()))
    except OSError:
        return 0


def _cpuset_size(root: _Root, folder: str) -> int:
    """Counts a list such as "0-3,8"."""
    text = _read(root, f"{folder}/cpuset.cpus.effective") or _read(root, f"{folder}/cpuset.cpus")
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _memory_bytes(element: Element | None, environ: Mapping[str, str], root: _Root) -> int:
    def number(text: str) -> int:
        return int(text) if re.fullmatch(r"[0-9]{1,20}\s*", text) else 0

    cpus = (element and element.cpus) or 1
    share = min(1.0, cpus / (number(environ.get("SLURM_CPUS_ON_NODE", "")) or cpus))
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        number(environ.get(MEMORY_VARIABLE, "")) << 20,
        number(environ.get("SLURM_MEM_PER_CPU", "")) * cpus << 20,
        int(number(environ.get("SLURM_MEM_PER_NODE", "")) * share) << 20,
    ]
    for folder in _cgroups(root, "memory"):
        limits += [number(_read(root, f"{folder}/memory.{n}")) for n in ("max", "limit_in_bytes")]
    return min(filter(None, limits))


def worker_count(element: Element | None, *, root: _Root = "/") -> tuple[int, str]:
    """The smallest of allocation, affinity and cgroup quota, and a phrase that names it."""
    limits = []
    if element is not None and element.cpus:
        limits.append((element.cpus, f"the allocation ({element.cpus_source})"))
    limits.append(_usable_cpus())
    for folder in _cgroups(root, "cpu"):
        if cpus := _quota_cpus(root, folder):
            limits.append((cpus, f"the cgroup quota ({folder})"))
    return min(limits, key=lambda limit: limit[0])


def _usable_cpus() -> tuple[int, str]:
    machine = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        allowed = len(os.sched_getaffinity(0))
        if allowed != machine:
            return allowed, _MASK
    return machine, "this machine's CPUs"


def _read(root: _Root, path: str) -> str:
    return os.fsdecode(content_of(os.path.join(root, path.lstrip("/"))))


def _cgroups(root: _Root, controller: str) -> Iterator[str]:
    """The folders of this process's cgroups, and of every ancestor that it can see."""
    own = {}
    for controllers, path in re.findall(
        r"(?m)^\d+:([^:\n]*):(.*)", _read(root, "proc/self/cgroup")
    ):
        if not controllers:
            own["cgroup2"] = path
        elif controller in controllers.split(","):
            own["cgroup"] = path
    mounts = re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)",
        _read(root, "proc/self/mountinfo"),
    )
    for top, mount_point, kind, options in mounts:
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            steps = _steps_below(_unescape(top), own[kind])
            for depth in range(len(steps), -1, -1):
                yield os.path.join(_unescape(mount_point), *steps[:depth])


def _steps_below(top: str, path: str) -> list[str]:
    """The way from a mount's top to a cgroup. A container mounts only its own part of the tree."""
    above, steps = ([name for name in text.split("/") if name] for text in (top, path))
    below = steps[len(above) :]
    return below if steps[: len(above)] == above and ".." not in below else []


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-3][0-7]{2})", lambda found: chr(int(found[1], 8)), field)


def _quota_cpus(root: _Root, folder: str) -> int | None:
    words = _read(root, f"{folder}/cpu.max").split() or [
        _read(root, f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    try:
        quota_us, period_us = map(int, words)
    except ValueError:  # "max", or no such file
        return None
    # Rounded up, or half a CPU of a quota of 1.5 would go unused.
    return -(-quota_us // period_us) if quota_us > 0 and period_us > 0 else None
