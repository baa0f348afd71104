"""`swimpool resume`."""

import os
from typing import TYPE_CHECKING, Any

import click

from swimpool.cli.common import RUN_HELP, plainly
from swimpool.cli.launch import launch
from swimpool.cli.watching import explained
from swimpool.process import say

if TYPE_CHECKING:
    from swimpool.views.runs import Run


@click.command(
    epilog=RUN_HELP,
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
    options_metavar="",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[RUN] [OPTIONS OF LAUNCH]")
@plainly
def resume(words: tuple[str, ...]) -> int:
    """Submit an incomplete, stopped or failed run again, as it was launched.

    Its results and its calls' checkpoints are reused. Options of `swimpool launch`, such as -n or
    --time, replace the earlier ones, but --host, --setup and --option are added to them. --dry-run
    shows what would be submitted. The elements get this shell's environment.
    """
    from swimpool.store import resuming
    from swimpool.views.runs import NetworkRun, find_run

    names_run = bool(words) and not words[0].startswith("-")
    run = find_run(words[0] if names_run else None)
    if isinstance(run, NetworkRun):
        raise ValueError(f"{run.name} has no run directory, so nothing is left to resume.")
    claim = run.likely_claim()
    found = resuming.relaunch(run.directory, claim.launch if claim else None)
    if found is None:
        raise ValueError(
            f"{run.name} does not tell of a script that could be launched. With SWIMPOOL_RUN set "
            "to it, run the same code again, or pipe the same list into `swimpool sh`."
        )
    arguments = _with_options(list(found.words[2:]), list(words[names_run:]))
    if not _needs_resuming(run):
        return 0
    if found.folder:
        os.chdir(found.folder)
    say(f"in {os.getcwd()}: {resuming.join(['swimpool', 'launch', *arguments])}")
    if found.options not in ((), resuming.HERE) and not _parse(arguments)["time_s"]:
        say("the array's time limit is not on record, so the queue's default holds; see --time")
    return launch.main(arguments, "swimpool launch")


def _needs_resuming(run: "Run") -> bool:
    from swimpool.store.resuming import quote
    from swimpool.store.run_state import RunState
    from swimpool.views.status import POLL_S, watch_and_publish

    state = next(s.state for s in explained(watch_and_publish(run, None, POLL_S)) if s.sure)
    if state is RunState.RUNNING:
        raise ValueError(
            f"{run.name} is still running, or has elements in the queue. To begin with other "
            f"options, first end it: swimpool stop {quote(run.name)}"
        )
    if state is RunState.FINISHED:
        say(f"{run.name} has finished, so there is nothing to resume")
    return state is not RunState.FINISHED


def _with_options(earlier: list[str], options: list[str]) -> list[str]:
    """Puts them just before the script, since the last value of an option counts."""
    before = _parse(earlier)
    at = len(earlier) - len(before["arguments"]) - 1
    at -= earlier[at - 1] == "--"
    after = _parse(arguments := [*earlier[:at], *options, *earlier[at:]])
    if any(before[name] != after[name] for name in ("run", "script", "arguments")):
        raise click.UsageError("Give the run first, and then only options: resume RUN -n 100")
    if not (after["count"] or after["hosts"] or after["hostfile"]):
        raise click.UsageError("The size of the array is not on record. Add it, as in -n 100.")
    return arguments


def _parse(arguments: list[str]) -> dict[str, Any]:
    return launch.make_context("swimpool launch", list(arguments)).params
