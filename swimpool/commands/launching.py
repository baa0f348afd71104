"""`swimpool launch --sh`: the script that elements run, checked before any waits in a queue."""

import os
import shlex
import sys

from swimpool.commands import places
from swimpool.commands.reading import Line, read_commands
from swimpool.discovery.directory import RunDirectory
from swimpool.launchers.protocol import JobArray
from swimpool.script.options import Options
from swimpool.stealing.needs import NO_NEEDS
from swimpool.store.summary import seed_lives
from swimpool.store.terms import Terms


def element_command(path: str, flags: tuple[str, ...]) -> tuple[str, ...]:
    """The very script of `swimpool sh`, so that elements of a plain array can join these."""
    program = getattr(sys.modules["__main__"], "__file__", sys.argv[0])
    return os.path.abspath(program), "sh", f"./{path}" if path[0] == "-" else path, *flags


def read_list(path: str) -> list[Line]:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file that the elements could read. Save it as one.")
    return read_commands(path)


def check_fit(options: Options, array: JobArray) -> None:
    """A command would otherwise wait for an element that is larger than all the others."""
    size = (options.needs or NO_NEEDS).size
    for flag, wanted, limit, most, unit in (
        ("--cpus", size.cpus, "--cpus", array.cpus, ""),
        ("--gpus", size.gpus or 0, "--gpus", array.gpus, ""),
        ("--memory", size.memory_bytes >> 20, "--memory", array.memory_mib, "M"),
        ("--duration", size.duration_s, "--time", array.time_s, " s"),
    ):
        if most is not None and wanted > most:
            raise ValueError(
                f"{flag} after the file asks for {wanted:.0f}{unit} for each command, but {limit} "
                f"before it gives each element only {most}{unit}. Nothing was submitted."
            )


def check_turn(directory: RunDirectory, lines: list[Line], version: str) -> None:
    """A run that ends cancels every pending element, also those that came for another list."""
    if places.current(directory) in (None, places.identity_of(lines, version, directory)):
        return
    directory.check()
    terms = Terms(directory)
    claim = terms.read(term) if (term := terms.refresh()) else None
    if claim and not claim.end and seed_lives(directory, claim):
        run = shlex.quote(directory.path)
        raise ValueError(
            f"{directory.path} is still at work on another version of the list. Launch again "
            f"after `swimpool wait {run}` or `swimpool stop {run}`. Its results will be reused."
        )
