"""`swimpool launch --sh`: the script that elements run, checked before any waits in a queue."""

import os
import sys
from dataclasses import replace

from swimpool.commands import locations, turns
from swimpool.commands.parsing import read_commands
from swimpool.commands.running import all_use_workdir
from swimpool.launchers.checks import check_file
from swimpool.launchers.plan import Plan
from swimpool.launchers.planning import Request, make_plan
from swimpool.launchers.startup import Command, Startup
from swimpool.process import say
from swimpool.script.options import Options
from swimpool.stealing.resources import NO_NEEDS
from swimpool.store.submissions import JobArray


def _element_command(startup: Startup, arguments: tuple[str, ...]) -> Command:
    """Runs the same script as a plain `swimpool sh`, so that both kinds of element can meet."""
    if startup.python or startup.wrapper:  # which may not see this installation
        return Command("swimpool", ("sh", *arguments), is_program=True)
    program = getattr(sys.modules["__main__"], "__file__", sys.argv[0])
    return Command(os.path.abspath(program), ("sh", *arguments))


def plan_list(
    request: Request,
    path: str,
    template: str | None,
    arguments: tuple[str, ...],
    version: str,
    options: Options,
) -> Plan | None:
    """By default the run is the one that `swimpool sh` keeps for this file. None if it is empty."""
    check_file(path)
    if not (lines := read_commands(path, template)):
        say(f"there are no commands in {path}")
        return None
    if all_use_workdir(command for _, command in lines):
        options = options.without_duration()
    _check_fit(options, request.wanted)
    command = _element_command(request.startup, arguments)
    plan = make_plan(request, command, path, locations.run_of_file(path))
    if plan.by_mdns:  # then there is no ledger to share
        return plan
    identity = locations.identity_of(lines, version, plan.directory)
    turns.check_turn(plan.directory, identity)
    return replace(plan, work=identity.hex())


def _check_fit(options: Options, array: JobArray) -> None:
    """Refuses commands that need more than an element gets, since they would wait for ever."""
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
