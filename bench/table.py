"""Figures as medians with their spreads, beside their targets."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    what: str
    form: str = ".2f"
    least: float | None = None
    most: float | None = None

    def show(self, values: Sequence[float]) -> None:
        median, verdict = statistics.median(values), ""
        if self.least is not None:
            verdict = f">= {self.least:{self.form}}" + "  MISSED" * (median < self.least)
        elif self.most is not None:
            verdict = f"<= {self.most:{self.form}}" + "  MISSED" * (median > self.most)
        print(f"  {self.what:58} {self._spread(values):34} {verdict}".rstrip(), flush=True)

    def _spread(self, values: Sequence[float]) -> str:
        median, low, high = (f"{f(values):{self.form}}" for f in (statistics.median, min, max))
        return f"{median} ({low} to {high})" if len(values) > 1 else median


Figure = tuple[Row, float]


def show(title: str, figures: Iterable[Figure]) -> None:
    """One line for each row, however many figures it has."""
    print(f"\n{title}", flush=True)
    rows = defaultdict(list)
    for row, value in figures:
        rows[row].append(value)
    for row, values in rows.items():
        row.show(values)
