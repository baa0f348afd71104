"""The `swimpool` command."""

import click

from swimpool.cli.debugging import logs, rerun
from swimpool.cli.housekeeping import clean, ls
from swimpool.cli.join import join
from swimpool.cli.launch import launch
from swimpool.cli.reading import failures, report, results
from swimpool.cli.resume import resume
from swimpool.cli.secret import secret
from swimpool.cli.sh import sh
from swimpool.cli.sim import sim
from swimpool.cli.watching import output, status, stop, wait


@click.group(
    commands=[
        launch,
        resume,
        join,
        secret,
        sh,
        sim,
        status,
        wait,
        output,
        stop,
        failures,
        results,
        report,
        logs,
        rerun,
        ls,
        clean,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="swimpool")
def main() -> None:
    """A task farm for job arrays, with no head process to lose."""
