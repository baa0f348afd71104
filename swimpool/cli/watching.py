"""`swimpool status`, `wait`, `output` and `stop`."""

import importlib
import math
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from swimpool.cli.common import RUN_HELP, json_option, plainly, print_json, run_argument
from swimpool.process import say
from swimpool.text import one_line, shown_path

if TYPE_CHECKING:
    from swimpool.views.status import Status

LOOK_EVERY_S = 0.25
EXPLAIN_AFTER_S = 1.0
EXPLAIN_AGAIN_S = 60.0
PRINT_EVERY_S = 10.0  # for --watch, if it cannot redraw
PRINT_JSON_EVERY_S = 1.0
STATUSES = "The exit status is 0 finished, 1 failed, 2 unknown, 3 running, 4 incomplete, 5 stopped."
EPILOG = f"{RUN_HELP} It may also be mdns://NAME."


def _host_names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip() for text in given for name in text.split(",")]
    if not all(names):
        raise click.BadParameter("a name is empty. Name a host, or leave it out to list all peers.")
    return tuple(dict.fromkeys(names))


def _seconds(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and (math.isnan(seconds) or seconds < 0):
        raise click.BadParameter("it must be a number of seconds, 0 or more.")
    return seconds


@click.command(epilog=f"{STATUSES}\n\n{EPILOG}")
@run_argument
@click.option("--watch", "watching", is_flag=True, help="Keep it up to date until the run ends.")
@click.option(
    "--host",
    "hosts",
    metavar="NAME",
    multiple=True,
    callback=_host_names,
    help="List only the live peers on this host. May be repeated.",
)
@json_option
@plainly
def status(run: str | None, watching: bool, hosts: tuple[str, ...], as_json: bool) -> int:
    """Show how a run stands, and who works on it."""
    from swimpool.views.runs import find_run
    from swimpool.views.status import PATIENCE_S, watch

    if watching:
        return _keep_showing(watch(find_run(run), PATIENCE_S, LOOK_EVERY_S), hosts, as_json)
    for run_status in explained(watch(find_run(run), None)):
        if run_status.sure:
            break
        if not as_json:  # use the wait for the lease's renewal to import rich
            importlib.import_module("swimpool.views.terminal")
    _show(run_status, hosts, as_json)
    return run_status.state


@click.command(epilog=f"{STATUSES}\n\n{EPILOG}".replace(" 3 running,", ""))
@run_argument
@click.option(
    "--patience",
    "patience_s",
    type=float,
    metavar="SECONDS",
    callback=_seconds,
    help="How long the run may be without a seed before it counts as incomplete.  [40]",
)
@json_option
@plainly
def wait(run: str | None, patience_s: float | None, as_json: bool) -> int:
    """Wait until a run ends, and show how it did."""
    from swimpool.views.runs import find_run
    from swimpool.views.status import PATIENCE_S, watch_and_publish

    found, announced = find_run(run), False
    patience_s = PATIENCE_S if patience_s is None else patience_s
    for run_status in explained(watch_and_publish(found, patience_s, LOOK_EVERY_S)):
        if run_status.led and not announced:
            announced = True
            say(f"waiting for {one_line(shown_path(found.name))} to end")
    _show(run_status, (), as_json)
    return run_status.state


@click.command(epilog=RUN_HELP)
@run_argument
@click.option(
    "-f", "--follow", is_flag=True, help="Go on until the run ends, and exit as `wait` does."
)
@plainly
def output(run: str | None, follow: bool) -> int:
    """Print what the script has printed, once, whichever peers were the seed."""
    from swimpool.store.run_state import RunState
    from swimpool.views.runs import open_directory
    from swimpool.views.status import PATIENCE_S, watch
    from swimpool.views.stdout import Printed

    found = open_directory(run)
    with Printed(found, sys.stdout.buffer) as printed:
        if not follow:
            if not printed.catch_up():
                say("the script has printed nothing so far. `swimpool output -f` waits for it.")
            return 0
        for run_status in explained(watch(found, PATIENCE_S, LOOK_EVERY_S)):  # noqa: B007
            printed.catch_up()
    if run_status.state is not RunState.FINISHED:
        say(one_line(f"{run_status.state.name.lower()}: {run_status.note}"))
        if run_status.resume:
            say(one_line(f"this resumes it: {run_status.resume}"))
    return run_status.state


@click.command(epilog=EPILOG)
@run_argument
@plainly
def stop(run: str | None) -> int:
    """End a run's calls and peers, and cancel its pending elements. It can be resumed."""
    from swimpool.views.runs import NetworkRun, find_run
    from swimpool.views.stopping import stop_network_run, stop_run

    found = find_run(run)
    name = shlex.quote(shown_path(found.name))
    if isinstance(found, NetworkRun):
        if not stop_network_run(found):
            raise OSError(
                f"no peer of {name} answers: it has ended, has not begun, or is out of this "
                "host's reach. Elements that `swimpool launch` queued from here are cancelled."
            )
        say(one_line(f"stopped {name}. With no run directory, its results are not kept."))
    elif earlier := stop_run(found):
        say(one_line(f"{name} has {earlier.how.name.lower()} already"))
    else:
        resume = found.resume_command(found.likely_claim())
        say(one_line(f"stopped {name}" + (f". This resumes it: {resume}" if resume else "")))
    return 0


def explained(statuses: "Iterable[Status]") -> "Iterator[Status]":
    """Says what it is waiting for, once the run has lacked a seed or disk space for a while."""
    from swimpool.store.run_state import RunState

    due_at, said = time.monotonic() + EXPLAIN_AFTER_S, ""
    for run_status in statuses:
        yield run_status
        now = time.monotonic()
        if run_status.led and not run_status.note:
            due_at, said = now + EXPLAIN_AFTER_S, ""
        elif run_status.state is RunState.RUNNING and now >= due_at and run_status.note != said:
            due_at, said = now + EXPLAIN_AGAIN_S, run_status.note
            say(one_line(said))


def _show(run_status: "Status", hosts: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        from swimpool.views.status_fields import as_fields

        print_json(as_fields(run_status, hosts))
    else:
        from swimpool.views import terminal

        terminal.show(terminal.status(run_status, hosts))


def _keep_showing(statuses: "Iterable[Status]", hosts: tuple[str, ...], as_json: bool) -> int:
    from swimpool.store.run_state import RunState
    from swimpool.views import terminal
    from swimpool.views.status_fields import as_fields

    if not as_json and terminal.can_redraw():
        last = terminal.redraw_status(statuses, hosts)
        terminal.show(terminal.status(last, hosts))
        return last.state
    every_s = PRINT_JSON_EVERY_S if as_json else PRINT_EVERY_S
    due_at, shown = 0.0, None
    for last in explained(statuses):
        fields = as_fields(last, hosts)
        if last.sure and fields != shown:
            ended = last.state is not RunState.RUNNING
            if ended or time.monotonic() >= due_at:
                if as_json:
                    print_json(fields, indent=None)
                else:
                    terminal.show(terminal.status(last, hosts), *[""] * (not ended))
                due_at, shown = time.monotonic() + every_s, fields
    return last.state
