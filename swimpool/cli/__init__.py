"""The `swimpool` command."""

import click

from swimpool.cli.launch import launch
from swimpool.cli.reading import failures, report, results
from swimpool.cli.secret import secret
from swimpool.cli.sh import sh
from swimpool.cli.sim import sim
from swimpool.cli.watching import output, status, stop, wait


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="swimpool")
def main() -> None:
    """A task farm for job arrays, with no head process to lose."""


main.add_command(launch)
main.add_command(secret)
main.add_command(sh)
main.add_command(sim)
main.add_command(status)
main.add_command(wait)
main.add_command(output)
main.add_command(stop)
main.add_command(failures)
main.add_command(results)
main.add_command(report)
