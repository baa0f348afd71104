"""Turns what was typed into a plan: checks it, and names the launch and its run."""

import os
import re
from dataclasses import dataclass

from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.files import Files
from swimpool.discovery.meeting import MDNS_SCHEME, network_name
from swimpool.launchers.checks import check_script, check_variables
from swimpool.launchers.plan import Plan
from swimpool.launchers.protocol import JobArray
from swimpool.process import say
from swimpool.script.runs import UNNAMED_RUN, listed_peers
from swimpool.script.settings import run_directory, run_name


@dataclass(frozen=True)
class Request:
    on: str
    run: str | None
    wanted: JobArray
    words: tuple[str, ...]  # all that follows `swimpool launch`
    names_run: bool  # whether --run is among its options


def plan_script(request: Request, command: tuple[str, ...]) -> Plan:
    check_script(command[0])
    return make_plan(request, command, command[0])


def make_plan(request: Request, command: tuple[str, ...], title: str, default: str = "") -> Plan:
    """If the request has no run, it is `default`, or else a new one named after `title`."""
    launch, on, run = os.urandom(4).hex(), request.on, request.run
    path = run_name(".", title, launch, list(command))
    if not run and listed_peers():
        run = UNNAMED_RUN
    if run and (name := network_name(run)):
        run = MDNS_SCHEME + name
    else:
        run = path = run_directory(run or default or path)
    check_variables(on, run)
    if on != "local" and re.search(r"[\r\n]", path):
        raise ValueError(f"schedulers cannot use {path!r}, with its line break. Set --run.")
    again = ("swimpool", "launch", *(() if request.names_run else ("--run", run)), *request.words)
    return Plan(launch, on, run, RunDirectory(path, Files(say)), command, again, request.wanted)
