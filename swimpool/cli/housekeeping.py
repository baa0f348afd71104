"""`swimpool ls` and `clean`."""

import click

from swimpool.cli.common import RUN_HELP, json_option, plainly, print_json, run_argument
from swimpool.process import say
from swimpool.text import one_line, shown_path, size


@click.command()
@json_option
@plainly
def ls(as_json: bool) -> int:
    """List the runs in this folder and in its .swimpool, with their state, age and size."""
    from dataclasses import asdict

    from swimpool.views.listing import list_runs

    listed = list_runs()
    if as_json:
        print_json([asdict(each) for each in listed])
    elif listed:
        from swimpool.views import terminal

        terminal.show(terminal.runs(listed))
    else:
        say("there is no run in this folder or its .swimpool folder")
    return 0


@click.command(epilog=RUN_HELP)
@run_argument
@click.option("--dry-run", is_flag=True, help="Only say how much it would free.")
@plainly
def clean(run: str | None, dry_run: bool) -> int:
    """Drop the results that the last finished launch, and any later one, no longer uses."""
    from swimpool.store.cleaning import Cleaning
    from swimpool.store.run_state import RunState
    from swimpool.views.runs import open_directory
    from swimpool.views.status import settled_status

    opened = open_directory(run)
    name, cleaning = one_line(shown_path(opened.name)), Cleaning(opened.directory)
    if settled_status(opened).state is RunState.RUNNING:
        raise OSError(
            f"{name} is running, or has elements in the queue. Clean it after `swimpool wait` or "
            "`swimpool stop`."
        )
    if not cleaning.has_finished:
        print(f"No script has finished in {name}, so any of its results may yet be used.")
    elif not (freed_bytes := cleaning.freed_bytes()):
        print(f"{name} has nothing to drop.")
    elif dry_run:
        print(f"This would free {size(freed_bytes)} of {name} that only earlier launches used.")
    else:
        cleaning.carry_out()
        print(f"Freed {size(freed_bytes)} of {name} that only earlier launches used.")
    return 0
