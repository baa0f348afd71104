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
from swimpool.discovery.meeting import MDNS_SCHEME, UNNAMED_RUN, listed_peers, network_name
from swimpool.discovery.schedulers import Element
from swimpool.script.wrappers import warn_of_cleaned_environment
from swimpool.settings import (
    LABEL_VARIABLE,
    LAUNCH_FOLDER_VARIABLE,
    LAUNCH_VARIABLE,
    TIME_LIMIT_VARIABLE,
    run_directory,
    run_name,
)
from swimpool.store.files import names_in

RunArgument: TypeAlias = str | os.PathLike[str] | Literal[False] | None

TAKEN_VARIABLE = "_SWIMPOOL_TAKEN"  # the runs and launches that an ancestor is a peer of


@dataclass(frozen=True)
class SharedRun:
    name: str  # an absolute path, or mdns://name
    launch: str | None  # None if it was started by hand
    label: str
    join: tuple[tuple[str, int], ...] = ()
    argument: str | None = None  # `run=`, if the script gave it
    is_default: bool = False  # it is named after the array, the script and its arguments


def find_shared_run(
    run: RunArgument, element: Element | None, *, works_here: bool = True
) -> SharedRun | None:
    if run is False:
        return None
    taken, launch = _taken(), given_launch(element)
    forked = os.getpid() != process.first_pid
    label = os.environ.get(LABEL_VARIABLE) or (element.label if element else "")
    join = listed_peers()
    argument = os.fspath(run) if isinstance(run, str | os.PathLike) else None
    if run is None and not forked:
        run = given_run()
    if run is None and not works_here and not launch:
        run = default_client_run()
    if run is not None:
        name = _canonical(run)
        return None if name in taken else SharedRun(name, launch, label, join, argument)
    script = _script_file()
    if forked or not script:
        return None
    if not element:
        if not any(taken):
            warn_of_cleaned_environment()
        return None
    if launch and launch == element.launch:
        return SharedRun(default_directory(script, element, launch), launch, label, is_default=True)
    if element.label and not element.launch and not any(taken):
        process.say(
            f"{element.scheduler} gives its ranks no common id, so this one runs alone. To make "
            "them one pool, set SWIMPOOL_RUN to a folder that they share."
        )
    return None


def default_client_run() -> str:
    """The same each time, so that a client that starts again finds its calls."""
    if script := _script_file():
        return run_name(".", script, "client", [os.path.abspath(script), *sys.argv[1:]])
    notebook = os.path.basename(os.environ.get("JPY_SESSION_NAME", "")) or "notebook"
    return run_name(".", notebook.removesuffix(".ipynb"), "client", [notebook])


def given_launch(element: Element | None) -> str | None:
    """The launch that this process is an element of, unless an ancestor is that element."""
    launch = os.environ.get(LAUNCH_VARIABLE) or (element.launch if element else None)
    return launch if launch and launch not in _taken() else None


def given_run() -> str | None:
    """The run that the variables name, unless an ancestor is a peer of it."""
    run = os.environ.get("SWIMPOOL_RUN") or (UNNAMED_RUN if listed_peers() else None)
    return None if run in _taken() else run


def keep_children_out(run: SharedRun, element: Element | None) -> None:
    """Programs that this one starts inherit its variables, but are not elements of its run."""
    marks = [
        os.environ.get(TAKEN_VARIABLE),
        os.environ.get("SWIMPOOL_RUN"),
        run.name,
        os.environ.pop(LAUNCH_VARIABLE, None),
        element and element.launch,
    ]
    for name in (LABEL_VARIABLE, TIME_LIMIT_VARIABLE, LAUNCH_FOLDER_VARIABLE):
        os.environ.pop(name, None)
    os.environ[TAKEN_VARIABLE] = "\n".join(mark for mark in marks if mark)


def time_left_s(element: Element | None) -> float:
    if element and element.end_time:
        return element.end_time - time.time()
    limit = os.environ.get(TIME_LIMIT_VARIABLE, "")
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", limit):
        return math.inf
    import psutil

    return float(limit) - (time.time() - psutil.Process().create_time())


def same_run(run: RunArgument, name: str) -> bool:
    return run is None or (run is not False and _canonical(run) == name)


def _taken() -> list[str]:
    return os.environ.get(TAKEN_VARIABLE, "").split("\n")


def _canonical(run: str | os.PathLike[str]) -> str:
    if isinstance(run, str) and (name := network_name(run)):
        return MDNS_SCHEME + name
    return run_directory(run)


def _script_file() -> str | None:
    """The script's path, or None in a notebook, at a prompt and under pytest."""
    main = sys.modules.get("__main__")
    path: str | None = getattr(main, "__file__", None)
    if not path or not os.path.isfile(path) or sys.flags.inspect:
        return None
    runner = getattr(main, "__package__", None) or os.path.basename(path)
    if runner in ("pytest", "py.test", "unittest") or "xdist" in sys.modules:
        return None
    return None if hasattr(builtins, "__IPYTHON__") or "ipykernel" in sys.modules else path


def runs_of_array(element: Element) -> list[str]:
    """The default directories that its elements have made so far."""
    folder = os.path.join(os.path.abspath(element.submit_dir or "."), ".swimpool")
    names, ending = sorted(names_in(folder)), f"-{element.launch}"
    return [os.path.join(folder, x) for x in names if x.rpartition("-")[0].endswith(ending)]


def default_directory(script: str, element: Element, launch: str) -> str:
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
