"""Draws a `Timeline`: peers against time, with their work, steals, deaths and terms as seed."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from swimpool.sims.timeline import Activity, Bar, Timeline

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = {
    Activity.ALIVE: "#e3e6ea",
    Activity.WORK: "#7fb2dc",
    Activity.WASTED: "#e8735a",
    Activity.SUSPENDED: "#6d6485",
    Activity.SEED: "#f2b100",
}
INK = "#22262b"
DEATH = "#a3150f"
BAR_HEIGHT = 0.62  # of a row
SEED_HEIGHT = 0.96
MAX_LABELS = 32
MAX_STEALS = 400  # more would hide the work; then an even sample is drawn
MAX_OUTLINED_BARS = 3000
UNITS = (("hours", 3600, 5 * 3600), ("minutes", 60, 1200), ("seconds", 1, 0))  # from what span on


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise ImportError("a plot needs matplotlib. Install it with: pip install matplotlib")


def draw(timeline: Timeline) -> Figure:
    require_matplotlib()
    from matplotlib.figure import Figure

    rows = len(timeline.rows)
    figure = Figure(figsize=(11, min(2.0 + 0.24 * rows, 10)), dpi=130, layout="constrained")
    axes = figure.add_subplot()
    key = _draw_bars(axes, timeline) + _draw_steals(axes, timeline) + _draw_deaths(axes, timeline)
    step = max(1, -(-rows // MAX_LABELS))
    axes.set_yticks(range(0, rows, step), timeline.rows[::step], parse_math=False)
    axes.set_ylim(rows - 0.3, -0.7)
    _draw_time(axes, 1.005 * max((bar.stop_s for bar in timeline.bars), default=0) or 1)
    axes.set_ylabel("element")
    axes.tick_params(axis="y", length=0, labelsize=8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title(timeline.title, loc="left", weight="bold", pad=22, parse_math=False)
    axes.annotate(
        timeline.subtitle,
        (0, 1),
        (0, 7),
        xycoords="axes fraction",
        textcoords="offset points",
        color="#555b63",
        parse_math=False,
    )
    if key:
        figure.legend(
            handles=key, loc="outside lower center", ncols=len(key), frameon=False, fontsize=9
        )
    return figure


def _draw_time(axes: Axes, span_s: float) -> None:
    from matplotlib.ticker import MaxNLocator

    unit, unit_s = next((name, each_s) for name, each_s, from_s in UNITS if span_s >= from_s)
    ticks = MaxNLocator(steps=[1, 2, 5, 10]).tick_values(0, span_s / unit_s)
    axes.set_xticks([tick * unit_s for tick in ticks], [f"{tick:g}" for tick in ticks])
    axes.set_xlim(0, span_s)
    axes.set_xlabel(unit)


def _draw_bars(axes: Axes, timeline: Timeline) -> list[Artist]:
    from matplotlib.collections import PolyCollection
    from matplotlib.patches import Patch

    workers = 1 + max((bar.worker for bar in timeline.bars), default=0)
    key: list[Artist] = []
    for activity, colour in COLOURS.items():
        bars = [bar for bar in timeline.bars if bar.activity is activity]
        if bars:
            is_call = activity in (Activity.WORK, Activity.WASTED)
            outlined = is_call and len(timeline.bars) <= MAX_OUTLINED_BARS
            thin_seed = activity is Activity.SEED and len(timeline.rows) > 2 * MAX_LABELS
            shapes = PolyCollection(
                [_corners(bar, workers if is_call else 1) for bar in bars],
                facecolors=colour,
                edgecolors=colour if thin_seed else "white",
                linewidths=2.0 if thin_seed else 0.6 * outlined,
                zorder=0 if activity is Activity.SEED else 1,
                rasterized=len(timeline.bars) > MAX_OUTLINED_BARS,  # which keeps an SVG small
            )
            axes.add_collection(shapes)
            key.append(Patch(color=colour, label=activity.value))
    return key


def _corners(bar: Bar, lanes: int) -> list[tuple[float, float]]:
    height = SEED_HEIGHT if bar.activity is Activity.SEED else BAR_HEIGHT
    top = bar.row - height / 2 + height * bar.worker / lanes
    bottom = top + height / lanes
    return [(bar.start_s, top), (bar.stop_s, top), (bar.stop_s, bottom), (bar.start_s, bottom)]


def _draw_steals(axes: Axes, timeline: Timeline) -> list[Artist]:
    from matplotlib.lines import Line2D

    if not timeline.steals:
        return []
    step = -(-len(timeline.steals) // MAX_STEALS)
    steals = timeline.steals[::step]
    times, thieves = [s.at_s for s in steals], [s.thief_row for s in steals]
    axes.vlines(times, [s.victim_row for s in steals], thieves, INK, linewidth=0.5, alpha=0.4)
    axes.scatter(times, thieves, s=7, color=INK, linewidths=0, zorder=3)
    label = "steal (dot: thief)" if step == 1 else f"steal (1 in {step})"
    return [Line2D([], [], color=INK, linewidth=0.5, marker="o", markersize=2.5, label=label)]


def _draw_deaths(axes: Axes, timeline: Timeline) -> list[Artist]:
    from matplotlib.lines import Line2D

    size = max(4.0, min(46.0, 1200 / max(1, len(timeline.rows))))
    key: list[Artist] = []
    for warned, marker, label in zip((False, True), "Xv", timeline.death_labels, strict=True):
        if deaths := [death for death in timeline.deaths if death.warned is warned]:
            axes.scatter(
                [death.at_s for death in deaths],
                [death.row for death in deaths],
                s=size,
                marker=marker,
                color=DEATH,
                edgecolors="white",
                linewidths=size / 100,
                zorder=4,
            )
            key.append(Line2D([], [], color=DEATH, marker=marker, linewidth=0, label=label))
    return key
