"""`swimpool launch`."""

import os
import shlex
import signal
import sys
import time
from typing import TYPE_CHECKING

import click

from swimpool.process import say, write_all

if TYPE_CHECKING:
    from swimpool.discovery.directory import RunDirectory

MAX_LOCAL_PEERS = 1024
POLL_S = 0.05
FAILED_STATUS = 1
INCOMPLETE_STATUS = 4


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    "count",
    type=click.IntRange(1, MAX_LOCAL_PEERS),
    required=True,
    help="How many peers to start.",
)
@click.option(
    "--run",
    metavar="DIR",
    envvar="SWIMPOOL_RUN",
    help="The run directory. Name an earlier one to reuse its results.  [default: a new one]",
)
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def launch(count: int, run: str | None, script: str, arguments: tuple[str, ...]) -> None:
    """Run SCRIPT on several peers on this machine, as a job array would.

    It shows the seed's output and exits with the seed's status, or with 4 if every peer died
    before the end.
    """
    from swimpool.discovery.directory import RunDirectory
    from swimpool.discovery.files import Files
    from swimpool.script.settings import run_directory, run_name

    launch_id = os.urandom(4).hex()
    try:
        path = run_directory(run or run_name(".", script, launch_id, [script, *arguments]))
        directory = RunDirectory(path, Files(say))
        directory.prepare()
        sys.exit(_run_locally(directory, launch_id, count, [script, *arguments]))
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


def _run_locally(directory: "RunDirectory", launch_id: str, count: int, command: list[str]) -> int:
    from swimpool.launchers.local import LocalArray
    from swimpool.stealing.terms import Ending
    from swimpool.store.following import StdoutFollower
    from swimpool.store.terms import Terms

    terms = Terms(directory)
    before = terms.refresh()
    array = LocalArray(directory, launch_id, count, command)
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        array.signal(signal.SIGKILL if signals else number)
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, pass_on)
    with StdoutFollower(directory, before, lambda data: write_all(1, data)) as follower:
        while array.running:
            follower.poll()
            time.sleep(POLL_S)
        claim = terms.read(terms.highest) if terms.refresh() > before else None
        follower.poll(claim.end if claim else None)

    statuses = {label: element.returncode for label, element in array.elements.items()}
    if claim and claim.end:
        ours = claim.launch.id == launch_id
        status = _shell_status(statuses.get(claim.seed.label, 0)) if ours else 0
        return status or FAILED_STATUS * (claim.end.how is not Ending.FINISHED)
    if not claim and not signals:
        if not any(statuses.values()):
            say(f"no peer became the seed. Does {command[0]} make a swimpool.Pool()?")
        return max(map(_shell_status, statuses.values())) or INCOMPLETE_STATUS
    again = ["swimpool", "launch", "-n", str(count), "--run", directory.path, *command]
    say(f"the run is incomplete. This resumes it: {shlex.join(again)}")
    return 128 + signals[0] if signals else INCOMPLETE_STATUS


def _shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode
