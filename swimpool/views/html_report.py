"""The report as one HTML page, which loads nothing and runs nothing."""

import base64
import bisect
import html
import io
import itertools
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator

from swimpool.p2p.wire import PeerId
from swimpool.sims.plot import MAX_OUTLINED_BARS, draw
from swimpool.sims.timeline import Activity, Bar, Death, Steal, Timeline
from swimpool.text import duration, one_line
from swimpool.views.attempts import Attempt
from swimpool.views.history import History, Life
from swimpool.views.report import Report, extent, facts, tables

MAX_LANES = 8  # in a row; more workers share them
MAX_LABEL_CHARS = 28
COLUMNS = 1000  # calls that are shorter than a column of the plot are drawn together
PAUSE_SHARE = 0.04  # a pause with no peer is drawn no longer than this much of the busy time
MIN_PAUSE_S = 10.0
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #22262b; background: #fff;
       max-width: 68rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.45rem; margin: 0 0 1rem; overflow-wrap: anywhere }
h2 { font-size: 1.05rem; margin: 1.5rem 0 .3rem }
dl { display: flex; flex-wrap: wrap; gap: .5rem; margin: 0 0 1.2rem }
dl div { flex: auto; background: #f3f5f7; border-radius: 6px; padding: .45rem .8rem }
dt, th, p { color: #555b63; font-size: .85rem; font-weight: normal }
dd { margin: 0; font-weight: 600 }
img { width: 100%; min-width: 40rem }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e3e6ea; text-align: right;
         white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0; white-space: normal }
"""
LEGEND = (
    "A call is queued from when the script asks for it until a worker begins it, and in transit "
    "from its end until the seed records it. Work that was cut short is counted only for calls "
    "that had run for about a second."
)


def render(history: History, report: Report) -> str:
    name = _escaped(os.path.basename(report.run))
    items = (f"<div><dt>{k}</dt><dd>{_escaped(v)}</dd></div>" for k, v in facts(report).items())
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{name}: swimpool report</title>\n<style>{STYLE}</style>\n<h1>{name}</h1>",
        f"<dl>{''.join(items)}</dl>",
        _picture(timeline(history)) if history.lives else "<p>No peer has worked on it yet.</p>",
    ]
    for title, (header, *rows) in tables(report).items():
        parts += [f"<h2>{title}</h2>\n<section><table>", _row("th", header)]
        parts += [*(_row("td", row) for row in rows), "</table></section>"]
    return "\n".join([*parts, f"<p>{LEGEND}</p>\n</html>\n"])


def timeline(history: History) -> Timeline:
    lives = sorted(history.lives.values(), key=lambda life: life.start_s)
    rows = {life.member.id: row for row, life in enumerate(lives)}
    clock = _Clock(history)
    bars = []
    for row, life in enumerate(lives):
        bars.append(Bar(row, clock(life.start_s), clock(life.stop_s), Activity.ALIVE))
        bars += [Bar(row, clock(a), clock(b), Activity.SUSPENDED) for a, b in life.absences]
    for term, following in itertools.zip_longest(history.terms, history.terms[1:]):
        if (seed := term.claim.seed.id) in rows:
            stop_s = min(term.stop_s, following.start_s) if following else term.stop_s
            bars.append(Bar(rows[seed], clock(term.start_s), clock(stop_s), Activity.SEED))
    crowded = len(history.attempts) > MAX_OUTLINED_BARS  # then no line would part two calls anyway
    by_peer: dict[PeerId, list[Attempt]] = defaultdict(list)
    for attempt in history.attempts:
        by_peer[attempt.peer].append(attempt)
    for row, life in enumerate(lives):
        bars += _calls(row, life, by_peer[life.member.id], clock, crowded)
    return Timeline(
        "What each peer did",
        f"{duration(clock.left_out_s)} with no peer is left out" if clock.left_out_s else "",
        tuple(map(_label, lives)),
        tuple(bars),
        tuple(
            Steal(clock(at_s), rows[stolen.victim], rows[stolen.thief])
            for at_s, stolen in history.steals
            if stolen.victim in rows and stolen.thief in rows
        ),
        tuple(
            Death(clock(life.stop_s), row, life.left)
            for row, life in enumerate(lives)
            if life.left is not None
        ),
        ("lost", "left"),
    )


class _Clock:
    """Seconds since the run began, with the gaps between launches cut short."""

    def __init__(self, history: History) -> None:
        self._start_s, stop_s = extent(history)
        pauses, busy_until = [], self._start_s
        for life in sorted(history.lives.values(), key=lambda life: life.start_s):
            if life.start_s > busy_until:
                pauses.append((life.start_s, life.start_s - busy_until))
            busy_until = max(busy_until, life.stop_s)
        busy_s = stop_s - self._start_s - sum(length for _, length in pauses)
        kept_s = PAUSE_SHARE * busy_s
        pauses = [(end, length) for end, length in pauses if length > max(kept_s, MIN_PAUSE_S)]
        self._edges = [end - kept_s for end, _ in pauses]
        self._cuts = [0.0, *itertools.accumulate(length - kept_s for _, length in pauses)]
        self.left_out_s = self._cuts[-1]
        self.column_s = (stop_s - self._start_s - self.left_out_s) / COLUMNS

    def __call__(self, at_s: float) -> float:
        return at_s - self._start_s - self._cuts[bisect.bisect(self._edges, at_s)]


def _calls(
    row: int, life: Life, attempts: list[Attempt], clock: _Clock, crowded: bool
) -> Iterator[Bar]:
    """The ledger does not say which worker ran a call, so each goes to the one that was free."""
    free_at = [0.0] * max(1, life.workers)
    last: dict[tuple[int, Activity], Bar] = {}
    for attempt in sorted(attempts, key=lambda attempt: attempt.start_s):
        start_s, stop_s = clock(attempt.start_s), clock(attempt.stop_s)
        free = (at for at, free_s in enumerate(free_at) if free_s <= start_s + clock.column_s)
        worker = next(free, None)
        if worker is None:
            worker = free_at.index(min(free_at))
        free_at[worker] = stop_s
        lane, activity = worker % MAX_LANES, Activity.WASTED if attempt.waste else Activity.WORK
        before = last.get((lane, activity))
        together = crowded or attempt.seconds < 4 * clock.column_s or life.workers > MAX_LANES
        if before and together and start_s - before.stop_s < clock.column_s:
            start_s, stop_s = before.start_s, max(stop_s, before.stop_s)
        elif before:
            yield before
        last[lane, activity] = Bar(row, start_s, stop_s, activity, lane)
    yield from last.values()


def _label(life: Life) -> str:
    member = life.member
    host = member.host.partition(".")[0]
    return one_line(f"{member.label or member.id.hex()[:6]} on {host}")[:MAX_LABEL_CHARS]


def _picture(drawn: Timeline) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another alphabet
        draw(drawn).savefig(file, format="svg")
    source = f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<section><img alt="The peers against time" src="{source}"></section>'


def _row(tag: str, cells: tuple[str, ...]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in cells) + "</tr>"


def _escaped(text: str) -> str:
    return html.escape(one_line(text))
