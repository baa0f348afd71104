"""Warns of a wrapper, such as `env -i`, that hides an array from its elements' scripts."""

import contextlib
import os
from pathlib import Path

from swimpool import notices
from swimpool.discovery.schedulers import detect

MAX_ANCESTORS = 4  # shells and wrappers between the job and the script


def warn_of_cleaned_environment() -> None:
    """For a script that sees no job. The shell that started it may still see one."""
    pid = os.getppid()
    with contextlib.suppress(OSError):  # another user's process, or there is no /proc
        for _ in range(MAX_ANCESTORS):
            folder = Path("/proc", str(pid))
            if (folder / "exe").readlink().name.startswith("python"):
                return  # such as a peer, whose programs are meant to stay out of its run
            items = os.fsdecode((folder / "environ").read_bytes()).split("\0")
            element = detect(dict(item.partition("=")[::2] for item in items))
            if element and element.launch:
                notices.warn(
                    f"this script runs in element {element.label} of a {element.scheduler} job, "
                    "but its environment was cleaned, so the elements are in separate runs and "
                    "each does all of the work. To make them one pool, pass SWIMPOOL_RUN through "
                    "the wrapper, or use `swimpool launch --wrapper`. Pool(run=False) runs alone."
                )
                return
            pid = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
