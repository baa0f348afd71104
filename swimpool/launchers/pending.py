"""A helper process that counts or cancels a run's pending elements. Its last line answers."""

import sys

from swimpool.launchers import registry
from swimpool.launchers.backends.programs import explain
from swimpool.store import submissions
from swimpool.store.directory import RunDirectory


def main() -> None:
    verb, path, *spared = sys.argv[1:]
    directory = RunDirectory(path)
    pending, trouble = 0, []
    for record in submissions.outstanding(directory):
        if record.launch in spared:
            continue
        try:
            if verb == "cancel":
                _cancel(record)
                submissions.mark(directory, record.array, "done")
            else:
                pending += registry.load(record.launcher).state(record.array, record.job)[0]
        except Exception as error:
            trouble.append(f"{record.launcher} job {record.array.name}: {explain(error)}")
    print(" ".join(trouble[0].split()) if trouble else pending)
    sys.exit(bool(trouble))


def _cancel(record: submissions.Submission) -> None:
    launcher = registry.load(record.launcher)
    try:
        launcher.cancel(record.array, record.job)
    except Exception:
        # Schedulers complain about an element that has left the queue in the meantime.
        if launcher.state(record.array, record.job)[0]:
            launcher.cancel(record.array, record.job)
