"""`swimpool logs` and `rerun`."""

import sys

import click

from swimpool.cli.common import RUN_HELP, plainly, run_argument
from swimpool.process import say


@click.command(epilog=RUN_HELP)
@run_argument
@click.option("--call", metavar="ID", help="Only this call, with each of its attempts.")
@plainly
def logs(run: str | None, call: str | None) -> int:
    """Show what calls have printed and logged, by call."""
    from swimpool.views.calls import Index
    from swimpool.views.logs import write_logs
    from swimpool.views.runs import open_directory

    index = Index(open_directory(run))
    if not write_logs(index, None if call is None else index.find(call), sys.stdout):
        say(f"no output of {'any' if call is None else 'that'} call is on record")
    return 0


@click.command(epilog=f"The exit status is 1 if the call raises.\n\n{RUN_HELP}")
@click.argument("call", metavar="ID")
@run_argument
@click.option("--pdb", "debug", is_flag=True, help="Open the debugger where the call raises.")
@plainly
def rerun(call: str, run: str | None, debug: bool) -> int:
    """Run one call here, with its arguments and the run's code. Its result is not stored."""
    from swimpool.views.rerun import rerun
    from swimpool.views.runs import open_directory

    return rerun(open_directory(run), call, debug=debug)
