"""How many CPUs this process may use, which is often far fewer than the machine has."""

import os
import re
from collections.abc import Iterator

from swimpool.discovery.schedulers import Element


def worker_count(element: Element | None, *, root: str | os.PathLike[str] = "/") -> tuple[int, str]:
    """The smallest of allocation, affinity and cgroup quota, and a phrase that names it.

    `root` is the folder that holds proc and sys.
    """
    limits = []
    if element is not None and element.cpus:
        limits.append((element.cpus, f"the allocation ({element.cpus_source})"))
    limits.append(_usable_cpus())
    for folder in _cpu_cgroups(root):
        if cpus := _quota_cpus(root, folder):
            limits.append((cpus, f"the cgroup quota ({folder})"))
    return min(limits, key=lambda limit: limit[0])


def _usable_cpus() -> tuple[int, str]:
    machine = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        allowed = len(os.sched_getaffinity(0))
        if allowed != machine:
            return allowed, "the CPU affinity mask"
    return machine, "this machine's CPUs"


def _read(root: str | os.PathLike[str], path: str) -> str:
    try:
        with open(os.path.join(root, path.lstrip("/")), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _cpu_cgroups(root: str | os.PathLike[str]) -> Iterator[str]:
    """The folders of this process's CPU cgroups, and of every ancestor that it can see."""
    own = {}
    for controllers, path in re.findall(
        r"(?m)^\d+:([^:\n]*):(.*)", _read(root, "proc/self/cgroup")
    ):
        if not controllers:
            own["cgroup2"] = path
        elif "cpu" in controllers.split(","):
            own["cgroup"] = path
    mounts = re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)",
        _read(root, "proc/self/mountinfo"),
    )
    for top, mount_point, kind, options in mounts:
        if kind in own and (kind == "cgroup2" or "cpu" in options.split(",")):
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


def _quota_cpus(root: str | os.PathLike[str], folder: str) -> int | None:
    words = _read(root, f"{folder}/cpu.max").split() or [
        _read(root, f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    try:
        quota_us, period_us = map(int, words)
    except ValueError:  # "max", or no such file
        return None
    # Rounded up, or half a CPU of a quota of 1.5 would go unused.
    return -(-quota_us // period_us) if quota_us > 0 and period_us > 0 else None
