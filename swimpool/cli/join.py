"""`swimpool join`."""

import click

from swimpool.cli.common import plainly


@click.command()
@click.argument("run", envvar="SWIMPOOL_RUN")
@plainly
def join(run: str) -> int:
    """Work for a run on this machine, as a peer that needs no script.

    RUN is a run directory, or mdns://NAME. The peer leaves when the run ends, or when it has had
    nothing to do for SWIMPOOL_IDLE_TIMEOUT.
    """
    from swimpool.script import joining

    joining.join(run)
    return 0
