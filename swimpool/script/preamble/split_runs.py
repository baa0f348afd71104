"""Warns of elements of one array that have ended up in separate runs by accident."""

from swimpool import notices
from swimpool.discovery.schedulers import Element
from swimpool.script import find_run
from swimpool.script.preamble import commandline
from swimpool.script.preamble.commandline import CommandLine
from swimpool.store.directory import RunDirectory

MAX_SIBLINGS = 16  # runs of the same array that are compared with this one


def warn_of_twin(path: str, element: Element, own: CommandLine) -> None:
    """Looks for another run of this array with the same script and, but for accidents, arguments.

    One array may well run several scripts, or one script with different arguments.
    """
    stem = path.rpartition("-")[0]
    siblings = sorted(find_run.runs_of_array(element), key=lambda other: not other.startswith(stem))
    for other in [each for each in siblings if each != path][:MAX_SIBLINGS]:
        line = commandline.read(RunDirectory(other), element.launch or "")
        if line is None or line.label == own.label:
            continue
        if (line.masked_script, line.masked_arguments) == (own.masked_script, own.masked_arguments):
            pairs = zip(own.arguments, line.arguments, strict=True)
            difference = next(
                (f"the argument {a!r} is {b!r} there" for a, b in pairs if a != b),
                "each has its own copy of the script",
            )
            notices.warn(
                f"the elements of this array are in separate runs, and each run does all of the "
                f"work. Element {line.label} is in {other}, because {difference}. To make them one "
                "pool, set SWIMPOOL_RUN to one folder for all. If they are meant to be apart, set "
                "it to a folder for each.",
                about="separate runs",
            )
            return
