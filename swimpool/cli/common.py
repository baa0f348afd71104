"""What the commands that take a run have in common."""

import functools
import io
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import ParamSpec

import click

from swimpool.process import say
from swimpool.text import one_line

TROUBLE_STATUS = 2  # 1 means that the run has failed

P = ParamSpec("P")

run_argument = click.argument("run", required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
RUN_HELP = "RUN is a run directory. By default it is SWIMPOOL_RUN, or the newest in this folder."


def plainly(command: Callable[P, int]) -> Callable[P, None]:
    """Exits with the status that the command returns, and prints errors without a traceback."""

    @functools.wraps(command)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            status = command(*args, **kwargs)
            sys.stdout.flush()
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        except BrokenPipeError:
            status = 128 + signal.SIGPIPE
            _drop_stdout()
        except (OSError, ValueError) as error:
            say(one_line(str(error)))
            status = TROUBLE_STATUS
            try:
                sys.stdout.flush()
            except OSError:
                _drop_stdout()
        sys.exit(int(status))

    return guarded


def print_json(value: object, *, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent), flush=True)


def _drop_stdout() -> None:
    """Points stdout at /dev/null, so that Python does not fail to flush it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
