"""The `swimpool` command."""

import click

from swimpool.cli.launch import launch
from swimpool.cli.secret import secret
from swimpool.cli.sim import sim


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="swimpool")
def main() -> None:
    """A task farm for job arrays, with no head process to lose."""


main.add_command(launch)
main.add_command(secret)
main.add_command(sim)
