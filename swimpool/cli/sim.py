"""`swimpool sim`: how a sweep would fare on a cluster."""

import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from swimpool.sims.cluster.world import World

PROGRESS_EVERY_S = 3.0
PLOT_FORMATS = (".png", ".svg", ".pdf")


class _SimCommand(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from swimpool.sims.scenarios.spec import SCENARIOS

        with formatter.section("Scenarios"):
            formatter.write_dl(list(SCENARIOS.items()))


@click.command("sim", cls=_SimCommand)
@click.option("--scenario", default="calm", metavar="NAME", help="One of those below.  [calm]")
@click.option("--peers", type=int, help="Elements of the array.  [16]")
@click.option("--calls", type=int, help="Calls in all.  [20 for each worker]")
@click.option("--seed", type=int, default=0, help="The same seed gives the same run.  [0]")
@click.option("--workers", type=int, help="Workers of each peer.  [1]")
@click.option("--call-time", type=float, metavar="SECONDS", help="The mean time of a call.  [5]")
@click.option("--spread", type=float, help="Its standard deviation over its mean.  [0.2]")
@click.option("--save-time", type=float, metavar="SECONDS", help="Calls checkpoint, at this cost.")
@click.option("--generations", type=int, help="Batches, each waiting for the last.  [1]")
@click.option("--lifetime", type=float, metavar="SECONDS", help="The mean time to preemption.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Of each element.")
@click.option("--deaths", default="mixed", metavar="HOW", help="kill, vanish, evict or [mixed].")
@click.option("--throttle", type=int, help="The most elements that run at once.")
@click.option("--directory/--no-directory", default=None, help="With a run directory, or by mDNS.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as JSON.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the run: PNG, SVG or PDF."
)
def sim(as_json: bool, plot: Path | None, **settings: Any) -> None:
    """Simulate a run on a cluster that loses peers, and check that no promise is broken."""
    from swimpool.sims.report.metrics import metrics
    from swimpool.sims.report.summary import summary, timeline
    from swimpool.sims.scenarios.run import simulate
    from swimpool.sims.scenarios.spec import Spec

    try:
        spec = Spec(**settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if plot:
        _check_plot(plot)
    run = simulate(spec, _Progress())
    found = metrics(run)
    click.echo(json.dumps(found, indent=2) if as_json else summary(found))
    if plot:
        from swimpool.sims.plot import draw

        try:
            draw(timeline(run)).savefig(plot)
        except OSError as error:
            raise click.ClickException(f"cannot write {plot}: {error.strerror}") from None
    if run.violation:
        click.echo(run.complaint(), err=True)
        sys.exit(1)


def _check_plot(path: Path) -> None:
    """Refuses a bad --plot before the simulation, which may be long."""
    from swimpool.sims.plot import require_matplotlib

    if path.suffix.lower() not in PLOT_FORMATS:
        raise click.UsageError(f"--plot is {path}. End its name with {', '.join(PLOT_FORMATS)}.")
    if not path.parent.is_dir():
        raise click.UsageError(f"--plot is {path}, but {path.parent} is missing. Create it first.")
    try:
        require_matplotlib()
    except ImportError as error:
        raise click.ClickException(str(error)) from None


class _Progress:
    def __init__(self) -> None:
        self._shown_at = time.monotonic()

    def __call__(self, world: "World") -> None:
        if time.monotonic() >= self._shown_at + PROGRESS_EVERY_S:
            self._shown_at = time.monotonic()
            begun, calls = len(world.trace.by_call), len(world.program.seconds)
            click.echo(
                f"swimpool: {world.now:,.0f} s simulated, {begun:,} of {calls:,} calls begun, "
                f"{len(world.living):,} peers alive",
                err=True,
            )
