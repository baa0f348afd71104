"""`swimpool sh`."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import click

from swimpool.cli.common import plainly

if TYPE_CHECKING:
    from swimpool.script.options import Options


def _checked(context: click.Context, flag: click.Parameter, value: Any) -> Any:
    """Checks the value of a flag by the rules of `pool.options`."""
    if value is None:
        return None
    from swimpool.script.options import Keywords, Options

    if flag.name in ("timeout", "duration") and value.replace(".", "", 1).isdecimal():
        value = float(value)
    try:
        Options().updated(cast(Keywords, {flag.name: value}))
    except ValueError as error:
        raise click.BadParameter(str(error).removesuffix(", or None")) from None
    return value


_limit = partial(click.option, callback=_checked)


@click.command()
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="How many commands run at once on each peer.  [default: one for each CPU]",
)
@_limit(
    "--timeout", metavar="TIME", help="End a command that runs for longer, in seconds or as in 90m."
)
@_limit("--retries", type=int, metavar="N", help="Try a failed command N times more.")
@_limit("--cpus", type=int, metavar="C", help="CPUs for each command.")
@_limit("--gpus", type=int, metavar="G", help="GPUs for each command.")
@_limit("--memory", metavar="SIZE", help="Memory for each command, such as 4G.")
@_limit(
    "--duration",
    metavar="TIME",
    help="How long a command takes. An element with less time left starts none.",
)
@click.option(
    "--version",
    metavar="TEXT",
    default="",
    help="Results are reused only under the same TEXT. Change it when the inputs have changed.",
)
@click.option(
    "--template",
    metavar="COMMAND",
    help="FILE is a CSV or TSV table, and each {name} stands for a row's cell in that column. Or "
    "with {}, each line of FILE stands for it.",
)
@click.option("--fresh", is_flag=True, help="Run every command again, and reuse no earlier result.")
@click.option(
    "--run",
    metavar="DIR",
    help="The run directory, or mdns://NAME.  [default: under .swimpool/, named after FILE]",
)
@click.argument("file", required=False)
@plainly
def sh(
    file: str | None,
    template: str | None,
    jobs: int | None,
    version: str,
    fresh: bool,
    run: str | None,
    **limits: Any,
) -> int:
    """Run each line of FILE, or of stdin, as a shell command, and print their output in order.

    It works alone, or as every element of a job array. Run again, it prints everything, but runs
    only the commands that are new or that failed. Its status is 1 if any command failed.
    """
    from swimpool.commands.driver import run_commands
    from swimpool.commands.parsing import STDIN

    if sys.stdout is None:
        raise ValueError("stdout is closed. To drop the output, send it to /dev/null.")
    if file is None and sys.stdin is not None and sys.stdin.isatty():
        raise click.UsageError("Name a file with one command on each line, or pipe them in.")
    path = STDIN if file is None else file
    return run_commands(path, template, run, jobs, version, fresh, options_of(limits))


def options_of(flags: dict[str, Any]) -> "Options":
    """The limits among the parsed flags."""
    from swimpool.script.options import Keywords, Options

    names = ("timeout", "retries", "cpus", "gpus", "memory", "duration")
    given = {name: flags[name] for name in names if flags[name] is not None}
    return Options().updated(cast(Keywords, given))
