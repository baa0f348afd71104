"""Measures swimpool, with no tuning, beside ProcessPoolExecutor, Ray, Dask, jug and others.

PARTS are any of: preemption, map, submit, trip, efficiency, smallest, large, first, commands,
graphs, crowds, seed, growth, disks, outages, long, simulated. Figures are medians, with their
ranges in brackets.
"""

import fcntl
import os
import platform
import shutil
import socket
import struct
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import click

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import commands
import crowds
import disks
import graphs
import growth
import long_calls
import outages
import preemption
import seed
import simulator
import speed
from systems import NAMES

PARTS = ("preemption", *speed.FIGURES, "commands", "graphs", "crowds", "seed")
PARTS += ("growth", "disks", "outages", "long", "simulated")
RIVALS = ("ray", "dask", "jug", "hyperqueue")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def isolate() -> bool:
    """Moves into a network namespace that has only loopback, since Ray looks for clouds."""
    if os.environ.get("BENCH_ISOLATED"):
        with socket.socket() as sock:
            fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return True
    unshare = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
    if shutil.which("unshare") and not subprocess.call([*unshare, "true"]):
        os.environ["BENCH_ISOLATED"] = "1"
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])
    return False


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS), metavar="[PARTS]...")
@click.option("--repeats", type=click.IntRange(1), default=3, help="Of each measurement.")
@click.option("--rivals/--no-rivals", default=True, help="Whether to run those that open ports.")
@click.option("--chart", type=Path, help="A PNG file for the chart of preemption.")
def main(parts: tuple[str, ...], repeats: int, rivals: bool, chart: Path | None) -> None:
    if not isolate() and rivals:
        raise click.ClickException(
            "The rivals are run only in a network namespace, and `unshare --net` does not work "
            "here. Run this as root on Linux, or with --no-rivals."
        )
    os.environ["SWIMPOOL_BIND"] = "127.0.0.1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    systems = [system for system in NAMES if rivals or system not in RIVALS]
    versions = "".join(f", {name} {metadata.version(name)}" for name in RIVALS if rivals)
    click.echo(f"{os.cpu_count()} CPUs, Python {platform.python_version()}{versions}")
    parts = parts or PARTS
    if "preemption" in parts:
        preemption.main(repeats, rivals=rivals, chart=chart)
    if figures := [figure for figure in speed.FIGURES if figure in parts]:
        speed.main(systems, repeats, figures)
    if "commands" in parts:
        commands.main(repeats, rivals=rivals)
    if "graphs" in parts:
        graphs.main(systems, repeats)
    if "crowds" in parts:
        crowds.main(repeats)
    if "seed" in parts:
        seed.main(repeats)
    if "growth" in parts:
        growth.main(repeats)
    if "disks" in parts:
        disks.main(repeats)
    if "outages" in parts:
        outages.main(systems)
    if "long" in parts:
        long_calls.main(repeats)
    if "simulated" in parts:
        simulator.at_scale()


if __name__ == "__main__":
    main()
