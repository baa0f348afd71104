"""Turns what was typed into a plan: checks it, and names the launch and its run."""

import os
import re
import shlex
from dataclasses import dataclass, replace

from swimpool.discovery.meeting import MDNS_SCHEME, UNNAMED_RUN, listed_peers, network_name
from swimpool.discovery.rendezvous import seed_lives
from swimpool.launchers import registry
from swimpool.launchers.checks import check_startup, check_variables
from swimpool.launchers.plan import Plan
from swimpool.launchers.startup import Command, Startup
from swimpool.process import say
from swimpool.settings import run_directory, run_name
from swimpool.store import submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.submissions import JobArray
from swimpool.store.terms import Terms


@dataclass(frozen=True)
class Request:
    on: str
    run: str | None
    wanted: JobArray
    startup: Startup
    words: tuple[str, ...]  # all that follows `swimpool launch`, but for --fresh
    names_run: bool  # whether --run is among its options
    is_fresh: bool = False


def make_plan(request: Request, command: Command, title: str, default: str = "") -> Plan:
    """If the request has no run, it is `default`, or else a new one named after `title`."""
    launch, on, run = os.urandom(4).hex(), request.on, request.run
    path = run_name(".", title, launch, command.words)
    if not run and listed_peers():
        run = UNNAMED_RUN
    if run and (name := network_name(run)):
        run = MDNS_SCHEME + name
    else:
        run = path = run_directory(run or default or path)
    check_variables(on, run)
    check_startup(request.startup, on)
    if on != "local" and re.search(r"[\r\n]", path):
        raise ValueError(f"schedulers cannot use {path!r}, with its line break. Set --run.")
    again = ("swimpool", "launch", *(() if request.names_run else ("--run", run)), *request.words)
    directory = RunDirectory(path)
    startup, wanted, is_fresh = request.startup, request.wanted, request.is_fresh
    plan = Plan(launch, on, run, directory, startup, command, again, wanted, is_fresh=is_fresh)
    if plan.is_fresh and _is_busy(plan):
        raise ValueError(
            f"{run} is at work on an earlier launch, or queued for one. New elements would join it "
            f"and keep its results, so --fresh must wait for `swimpool wait {shlex.quote(run)}` or "
            f"`swimpool stop {shlex.quote(run)}`. Nothing was submitted."
        )
    return plan


def noting_an_earlier_launch(plan: Plan) -> Plan:
    if plan.by_mdns or not _is_busy(plan):
        return plan
    say(
        "an earlier launch of this run is at work or queued. All elements work with the code and "
        "arguments of the launch that began first."
    )
    return replace(plan, joins=True)


def _is_busy(plan: Plan) -> bool:
    if plan.by_mdns:
        from swimpool.ipc.inquiry import inquire

        return inquire(plan.run) is not None
    claim = Terms(plan.directory).latest()
    if claim and not claim.end and seed_lives(plan.directory, claim):
        return True
    closed = claim.closed if claim else ()
    waiting = [
        each for each in submissions.outstanding(plan.directory) if each.launch not in closed
    ]
    return any(map(registry.has_elements, waiting))
