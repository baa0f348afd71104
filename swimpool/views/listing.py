"""The runs in this folder, for `swimpool ls`. The fields' names are those of its JSON."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from swimpool.store import trees
from swimpool.views.runs import Run, find_run, last_begun, runs_here
from swimpool.views.status import settled_status

AT_ONCE = 32  # a run that has not ended is watched for some seconds


@dataclass(frozen=True, slots=True)
class Listed:
    run: str
    state: str
    begun_unix_s: float  # its latest launch, or its latest seed
    size_bytes: int  # with its logs and its output
    done: int | None = None
    failed: int | None = None
    left: int | None = None
    note: str = ""  # why its state is unknown


def list_runs() -> list[Listed]:
    """The newest comes last."""
    paths = sorted({os.path.realpath(path) for path in runs_here()}, key=last_begun)
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return list(threads.map(_listed, paths))


def _listed(path: str) -> Listed:
    facts = last_begun(path), trees.size_bytes(path)
    try:
        run = find_run(path)
        if not isinstance(run, Run):
            return Listed(path, "unknown", *facts, note=f"it holds only the logs of {run.name}")
        status = settled_status(run)
    except OSError as error:
        return Listed(path, "unknown", *facts, note=str(error))
    state, summary = status.state.name.lower(), status.summary
    if summary is None:
        return Listed(path, state, *facts)
    return Listed(path, state, *facts, summary.done, summary.failed, summary.pending)
