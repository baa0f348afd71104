"""Runs real peers on bridged hosts under random faults, and checks each answer. Needs root.

sudo .venv/bin/python bench/chaos.py --runs 50
"""

import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.clusters.chaos import HOSTS, Chaos  # noqa: E402
from tests.farm import Farm  # noqa: E402

RIG = ROOT / "tests/rigs/hosts.sh"
RIG_FAILED = 125


def run_here(seed: int, faults: int, folder: Path) -> None:
    farm = Farm(folder)
    try:
        Chaos(farm, seed, faults).run()
    finally:
        farm.clean_up()


def run_in_rig(seed: int, faults: int) -> bool:
    """Returns whether the run passed. One that did not leaves its folder."""
    folder = Path(tempfile.mkdtemp(prefix=f"swimpool-chaos-{seed}-"))
    again = [sys.executable, __file__, f"--first={seed}", "--runs=1", f"--faults={faults}"]
    command = ["env", f"RIG_HOSTS={HOSTS}", str(RIG), *again, f"--inside={folder}"]
    with (folder / "peers.txt").open("w") as peers, (folder / "faults.txt").open("w") as story:
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=peers, stderr=story)
    last = (folder / "faults.txt").read_text().strip().rpartition("\n")[2]
    if status == RIG_FAILED:
        raise click.ClickException(last)
    if status:
        last = f"FAILED: {last}\n  The logs are in {folder}. To repeat: {shlex.join(again)}"
    else:
        shutil.rmtree(folder)
    click.echo(f"seed {seed:3}: {last}")
    return not status


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1), default=50, help="How many seeds to try.")
@click.option("--first", type=int, default=0, help="The first seed.")
@click.option("--faults", type=click.IntRange(1), default=14, help="Faults in each run.")
@click.option("--jobs", type=click.IntRange(1), default=3, help="Runs at a time.")
@click.option("--inside", type=Path, hidden=True)
def main(runs: int, first: int, faults: int, jobs: int, inside: Path | None) -> None:
    if inside:
        run_here(first, faults, inside)
        return
    with ThreadPoolExecutor(jobs) as threads:
        passed = sum(threads.map(run_in_rig, range(first, first + runs), [faults] * runs))
    click.echo(f"{passed} of {runs} runs gave the serial answer, once, and left no process behind.")
    sys.exit(passed < runs)


if __name__ == "__main__":
    main()
