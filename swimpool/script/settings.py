"""Decides from arguments and the environment whether a run is shared, and where."""

import builtins
import math
import os
import re
import sys
import time
from dataclasses import dataclass
from typing import Literal, TypeAlias

from swimpool import process
from swimpool.discovery.schedulers import Element
from swimpool.stealing.names import digest

RunArgument: TypeAlias = str | os.PathLike[str] | Literal[False] | None

LAUNCH_VARIABLE = "_SWIMPOOL_LAUNCH"  # set by `swimpool launch`, as are the next two
LABEL_VARIABLE = "_SWIMPOOL_LABEL"
TIME_LIMIT_VARIABLE = "_SWIMPOOL_TIME_LIMIT"  # in seconds, from the start of the element
TAKEN_VARIABLE = "_SWIMPOOL_TAKEN"  # the runs and launches that an ancestor is a peer of
MAX_WORKERS = 4096
MAX_REPLICAS = 16


@dataclass(frozen=True)
class SharedRun:
    directory: str
    launch: str | None  # None if it was started by hand
    label: str


def count_setting(name: str, given: int | None, most: int) -> int | None:
    """An argument, or failing that the variable SWIMPOOL_<NAME>."""
    if given is None:
        name = f"SWIMPOOL_{name.upper()}"
        text = os.environ.get(name, "").strip()
        if not text:
            return None
        if not re.fullmatch(r"[+-]?[0-9]+", text):
            raise ValueError(f"{name} must be a whole number, such as 4, not {text!r}")
        given = int(text)
    elif not hasattr(given, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {given!r}")
    if given <= 0:
        raise ValueError(f"{name} must be greater than 0")
    if given > most:
        raise ValueError(f"{name} must be at most {most}")
    return int(given)


def find_shared_run(run: RunArgument, element: Element | None) -> SharedRun | None:
    if run is False:
        return None
    taken = os.environ.get(TAKEN_VARIABLE, "").split("\n")
    forked = os.getpid() != process.first_pid
    launch = os.environ.get(LAUNCH_VARIABLE) or (element and element.launch) or None
    if launch in taken:
        launch = None
    label = os.environ.get(LABEL_VARIABLE) or (element.label if element else "")
    if run is None and not forked:
        run = os.environ.get("SWIMPOOL_RUN") or None
        if run in taken:
            run = None
    if run is not None:
        directory = run_directory(run)
        return None if directory in taken else SharedRun(directory, launch, label)
    script = _script_file()
    if forked or not script or not element:
        return None
    if launch and launch == element.launch:
        return SharedRun(_default_directory(script, element, launch), launch, label)
    if element.label and not element.launch and not any(taken):
        process.say(
            f"{element.scheduler} gives its ranks no common id, so this one runs alone. To make "
            "them one pool, set SWIMPOOL_RUN to a folder that they share."
        )
    return None


def keep_children_out(run: SharedRun, element: Element | None) -> None:
    """Programs that this one starts inherit its variables, but are not elements of its run."""
    marks = [
        os.environ.get(TAKEN_VARIABLE),
        os.environ.get("SWIMPOOL_RUN"),
        run.directory,
        os.environ.pop(LAUNCH_VARIABLE, None),
        element and element.launch,
    ]
    os.environ.pop(LABEL_VARIABLE, None)
    os.environ[TAKEN_VARIABLE] = "\n".join(mark for mark in marks if mark)


def run_name(top: str, script: str, launch: str, command: list[str]) -> str:
    """The default run directory. One array may run several scripts, or one with other arguments."""
    stem = re.sub(r"[^\w.-]+", "_", os.path.basename(script).removesuffix(".py"))[:64]
    mark = digest(*map(os.fsencode, command)).hex()[:8]
    return os.path.join(os.path.abspath(top), ".swimpool", f"{stem}-{launch}-{mark}")


def time_left_s(element: Element | None) -> float:
    if element and element.end_time:
        return element.end_time - time.time()
    limit = os.environ.get(TIME_LIMIT_VARIABLE, "")
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", limit):
        return math.inf
    import psutil

    return float(limit) - (time.time() - psutil.Process().create_time())


def network_secret() -> str:
    if secret := os.environ.get("SWIMPOOL_SECRET", "").strip():
        return secret
    raise ValueError(
        "a run with no shared folder needs SWIMPOOL_SECRET, the same on every peer. "
        "`swimpool secret` prints a good one."
    )


def same_run(run: RunArgument, directory: str) -> bool:
    return run is None or (run is not False and run_directory(run) == directory)


def run_directory(run: str | os.PathLike[str]) -> str:
    if not isinstance(run, str | os.PathLike):
        raise TypeError(f"run must be the path of a folder, or False for a private run: {run!r}")
    path = os.fspath(run)
    if not path or re.match(r"\w+://", path):
        raise ValueError(f"a run is named by a folder that all its hosts share, not by {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def _script_file() -> str | None:
    """None in a notebook, at a prompt and under pytest."""
    main = sys.modules.get("__main__")
    path: str | None = getattr(main, "__file__", None)
    if not path or not os.path.isfile(path) or sys.flags.inspect:
        return None
    runner = getattr(main, "__package__", None) or os.path.basename(path)
    if runner in ("pytest", "py.test", "unittest") or "xdist" in sys.modules:
        return None
    return None if hasattr(builtins, "__IPYTHON__") or "ipykernel" in sys.modules else path


def _default_directory(script: str, element: Element, launch: str) -> str:
    identity = path = os.path.abspath(script)
    name = os.path.basename(path)
    scratch = os.environ.get("_CONDOR_SCRATCH_DIR") or os.environ.get("TMPDIR") or "/tmp"
    if name == "slurm_script" or name.endswith(".SC") or path == os.environ.get("JOB_SCRIPT"):
        # A scheduler's spool copy, whose path differs for each element.
        names = (os.environ.get(v) for v in ("SLURM_JOB_NAME", "JOB_NAME", "PBS_JOBNAME"))
        identity = name = os.path.basename(next(filter(None, names), "script"))
    elif scratch.rstrip("/") != "/tmp" and path.startswith(os.path.join(scratch, "")):
        identity = os.path.relpath(path, scratch)
    return run_name(element.submit_dir or ".", name, launch, [identity, *sys.argv[1:]])
