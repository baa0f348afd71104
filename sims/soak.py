"""Runs many seeds of a scenario, from a random one unless it is given them."""

import argparse
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from swimpool.sims.scenarios.run import simulate
from swimpool.sims.scenarios.spec import SCENARIOS, Spec

PROGRESS_EVERY_S = 10.0
DEFAULT_COUNT = 10_000
RANDOM_SEEDS = 10**9


def _seeds(text: str) -> range:
    if text.isdecimal() and int(text):
        start = random.randrange(RANDOM_SEEDS)
        return range(start, start + int(text))
    first, colon, stop = text.partition(":")
    if not (colon and first.isdecimal() and stop.isdecimal() and int(first) < int(stop)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a range of seeds. Write it as 0:10000, or give only how many."
        )
    return range(int(first), int(stop))


def _try(spec: Spec) -> tuple[str, str | None]:
    """Returns how the run ended, and any complaint."""
    run = simulate(spec)
    if run.violation:
        return "broke a promise", run.complaint()
    outputs = len(run.world.trace.finishers)
    if outputs > 1:
        return "finished in groups that had no run directory", None
    return "finished" if outputs else "failed because five seeds died at one point", None


def _try_all(specs: list[Spec], jobs: int) -> Iterator[tuple[str, str | None]]:
    if jobs == 1:
        yield from map(_try, specs)
        return
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        yield from pool.imap_unordered(_try, specs, chunksize=4)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m swimpool.sims.soak", description=__doc__)
    parser.add_argument(
        "--seeds", type=_seeds, default=str(DEFAULT_COUNT), metavar="COUNT|FIRST:STOP"
    )
    parser.add_argument("--scenario", choices=SCENARIOS, default="chaos", metavar="NAME")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="processes")
    args = parser.parse_args(argv)
    if args.jobs < 1:
        parser.error(f"--jobs is {args.jobs}. Give 1 or more.")
    print(f"--scenario {args.scenario} --seeds {args.seeds.start}:{args.seeds.stop}", flush=True)
    specs = [Spec(args.scenario, seed) for seed in args.seeds]
    endings: Counter[str] = Counter()
    violations = 0
    began = told_at = time.monotonic()
    for ending, complaint in _try_all(specs, args.jobs):
        endings[ending] += 1
        if complaint:
            violations += 1
            print(complaint, end="\n\n", flush=True)
        if time.monotonic() > told_at + PROGRESS_EVERY_S:
            told_at = time.monotonic()
            line = f"{endings.total():,} of {len(specs):,} seeds, {violations} violations"
            print(line, file=sys.stderr)
    counts = ", ".join(f"{count:,} {ending}" for ending, count in endings.most_common())
    print(f"{len(specs):,} seeds in {time.monotonic() - began:.0f} s: {counts}")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
