"""Each system on two workers. They take turns, and a ratio is taken within one turn."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from systems import NAMES, start_script
from table import Figure, Row, show

from tests.clusters.scratch import scratch_farm

Turn = dict[str, dict[str, float]]  # by system and figure
Target = tuple[str, str | None, float | None, float | None]  # as in TARGETS, but for the figure

# For each figure: its title, the factor to that unit, and its form.
FIGURES = {
    "map": ("map of no-ops, thousand calls/s", 1e-3, ",.1f"),
    "submit": ("submit of no-ops, calls/s", 1, ",.0f"),
    "trip": ("round trip of one call, ms", 1e3, ".2f"),
    "efficiency": ("efficiency on 0.1 ms calls", 1, ".1%"),
    "smallest": ("smallest call with 50% efficiency, µs (the scale begins at 1)", 1e6, ",.1f"),
    "large": ("results of 8 MiB, MB/s", 1e-6, ",.0f"),
    "first": ("start to first result, s", 1, ".2f"),
}
# A figure of ours, whose it is set against (if anyone's), and the least or the most allowed.
TARGETS = (
    ("map", "private", "processes", 0.7, None),
    ("map", "shared", "processes", 0.3, None),
    ("map", "shared", "dask", 20, None),
    ("submit", "private", "processes", 2, None),
    ("submit", "shared", "ray", 3, None),
    ("trip", "private", "processes", None, 3),
    ("trip", "shared", "ray", None, 1),
    ("efficiency", "private", None, 0.9, None),
    ("efficiency", "shared", None, 0.85, None),
    ("smallest", "private", None, None, 5),
    ("smallest", "shared", None, None, 10),
    ("large", "private", "processes", 1, None),
    ("large", "shared", "dask", 1, None),
    ("first", "private", "dask", None, 0.5),
    ("first", "shared", "dask", None, 1),
)


def trial(system: str, figures: Sequence[str]) -> dict[str, float]:
    began = time.time()
    found = figures_from("trial.py", system, *(figure for figure in figures if figure != "first"))
    return {**found, "first": found["first"] - began}


def figures_from(script: str, system: str, *arguments: str) -> dict[str, float]:
    with scratch_farm() as farm:
        copies = start_script(farm, Path(__file__).with_name(script), system, *arguments)
        for copy in copies:
            if copy.process.wait():
                sys.exit(f"The trial of {NAMES[system]} failed:\n{copy.err}")
        lines = "".join(copy.out for copy in copies).splitlines()
    return dict(json.loads(line) for line in lines if line.startswith('["'))


def rows(
    figure: str, turn: Turn, ours: Sequence[Target], factor: float, form: str
) -> Iterator[Figure]:
    best = {system: of.get(f"{figure}, best", of[figure]) for system, of in turn.items()}
    for system, found in turn.items():
        limits = next(((a, b) for own, other, a, b in ours if own == system and not other), ())
        yield Row(NAMES[system], form, *limits), found[figure] * factor
        if f"{figure}, best" in found:
            yield Row(f"{NAMES[system]}, best batches by hand", form), best[system] * factor
    for own, other, least, most in ours:
        if own in turn and other in turn:
            yield Row(f"{own} / {NAMES[other]}", ".2f", least, most), best[own] / best[other]


def main(systems: Sequence[str], repeats: int, figures: Sequence[str]) -> None:
    turns: list[Turn] = [{} for _ in range(repeats)]
    for number, turn in enumerate(turns, 1):
        for system in systems:
            print(f"turn {number} of {repeats}: {NAMES[system]}", file=sys.stderr)
            turn[system] = trial(system, figures)
    for figure in figures:
        title, *unit = FIGURES[figure]
        targets = [target[1:] for target in TARGETS if target[0] == figure]
        show(title, (row for turn in turns for row in rows(figure, turn, targets, *unit)))
