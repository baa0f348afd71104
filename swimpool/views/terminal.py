"""Draws in a terminal. Other people's text gets here only by way of `_text` and `_line`."""

import math
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress_bar import ProgressBar
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from swimpool.stealing.protocol.summary import PeerSummary, Summary
from swimpool.store.run_state import RunState
from swimpool.text import (
    age,
    counted,
    duration,
    natural,
    one_line,
    overdue_line,
    printable,
    rate,
    reuse_line,
    shown_path,
    size,
)
from swimpool.views.idle_elements import Group as Elements
from swimpool.views.idle_elements import idle_elements
from swimpool.views.status import Status
from swimpool.views.status_fields import benched, is_on, listed_peers, overdue, saved_ago_s, waiting

if TYPE_CHECKING:
    from swimpool.views.failures import Failures
    from swimpool.views.listing import Listed
    from swimpool.views.report import Report

MAX_PEERS = 24  # rows, unless hosts are named
MAX_HOSTS = 8
MAX_CAUSES = 4  # of elements' failures in `status`; `failures` has all
MAX_OVERDUE = 4
MAX_PARENTS = 3
MAX_BAR_CELLS = 48
MAX_HOST_CELLS = 32
PIPE_CELLS = 160  # a pipe or a file has no width
LINES_AROUND_PEERS = 9
COLOURS = {
    RunState.FINISHED: "green",
    RunState.FAILED: "red",
    RunState.UNKNOWN: "yellow",
    RunState.RUNNING: "cyan",
    RunState.INCOMPLETE: "yellow",
    RunState.STOPPED: "magenta",
}
PEER_COLUMNS = ("host", "element", "role", "state", "workers", "done", "held", "running")
DROPPED_FIRST = ("workers", "held", "running", "element", "role")  # in a narrow terminal
FIGURES = {"workers", "done", "held"}


def show(*parts: RenderableType) -> None:
    console = _console()
    with console.capture() as capture:  # rich would turn a closed pipe into status 1
        console.print(Group(*parts), crop=False)
    sys.stdout.write("".join(line.rstrip(" ") + "\n" for line in capture.get().split("\n")[:-1]))
    sys.stdout.flush()


def can_redraw() -> bool:
    return _console().is_interactive


def redraw_status(statuses: Iterable[Status], hosts: tuple[str, ...]) -> Status:
    """Returns the last, which it does not leave on the screen."""
    from rich.live import Live

    console = _console()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for run_status in statuses:
            if run_status.state is RunState.RUNNING:
                rows = max(1, console.height - LINES_AROUND_PEERS)
                live.update(status(run_status, hosts, rows), refresh=True)
    return run_status


def status(run_status: Status, hosts: tuple[str, ...], rows: int | None = None) -> RenderableType:
    colour = COLOURS[run_status.state]
    heading = Text.assemble((run_status.state.name.lower(), f"bold {colour}"), "  ")
    parts: list[RenderableType] = [heading + _line(shown_path(run_status.run))]
    if run_status.note:
        parts.append(_text(run_status.note))
    if summary := run_status.summary:
        parts += _progress(run_status, summary, colour)
    if run_status.led:
        parts += _peers(run_status, hosts, rows or (None if hosts else MAX_PEERS))
    if summary and (late := overdue(run_status)[:MAX_OVERDUE]):
        parts += ["", *(_line(f"overdue: {overdue_line(call)}", "yellow") for call in late)]
        if more := summary.overdue_calls - len(late):
            parts.append(Text(f"and {more:,} more", "dim"))
    for reason in waiting(run_status):
        parts += ["", _text(f"waiting: {reason}", "yellow")]
    for warning in summary.warnings if summary else ():
        parts += ["", _text(f"warning: {warning}", "yellow")]
    for elements in idle_elements(run_status.run, run_status.state)[:MAX_CAUSES]:
        parts += ["", *_elements(elements, whole=rows is None)]
    for group in benched(run_status):
        who = f"{counted(group['peers'], 'peer')} on {_hosts(dict.fromkeys(group['hosts'], 1))}"
        parts += ["", _line(f"benched: {who} could not load a function or its arguments", "yellow")]
        parts.append(_traceback(group["traceback"]) if rows is None else _last(group["traceback"]))
    if summary and summary.failed:
        parts += ["", Text("`swimpool failures` shows the calls that failed.")]
    if run_status.resume:
        parts += ["", Text("This resumes it:"), _Unbroken(f"  {run_status.resume}", "bold")]
    return Group(*parts)


def failures(found: "Failures", idle: Sequence[Elements] = ()) -> RenderableType:
    parts: list[RenderableType] = []
    if found.script:
        parts += [Text.assemble(("The run has failed: ", "bold red"), _text(found.script)), ""]
    for entry in found.set_aside:
        parts += [_line(entry.text, "bold yellow"), ""]
    for elements in idle:
        parts += [*_elements(elements, whole=True), ""]
    for groups, noun, verb in (
        (found.calls, "call", "of {} failed"),
        (found.benched, "peer", "could not load {}"),
    ):
        for group in groups:
            what = f"{counted(group.count, noun)} {verb.format(group.function)}"
            where = f" on {_hosts(group.hosts)}" if group.hosts else ""
            parts.append(Text.assemble(_line(what, "bold red"), _line(where)))
            varied = len({case.error for case in group.cases}) > 1
            for case in group.cases:
                rest = f" on {case.host}" * bool(case.host) + f": {case.error}" * varied
                name = Text(f"{case.id}  " * bool(case.id), "dim")
                parts.append(Text.assemble("  ", name, _line(case.what, "bold"), _line(rest)))
                if case.parents:
                    parts.append(_line(f"    called by {_parents(case.parents)}", "dim"))
            if more := group.count - len(group.cases):
                parts.append(Text(f"  and {more:,} more, which --all lists", "dim"))
            if group.passed_on:
                text = f"  {counted(group.passed_on, 'waiting call')} failed with this error too"
                parts.append(Text(text, "dim"))
            parts += ["", _traceback(group.traceback), ""]
            if group.output:
                heading = _line(f"  The last that {group.cases[0].what} printed:", "dim")
                parts += [heading, _traceback(textwrap.indent(group.output, "  ")), ""]
    if found.calls:
        first = found.calls[0]
        flag, how = ("", "") if first.function == "sh" else (" --pdb", ", in a debugger")
        hint = f"`swimpool rerun {first.cases[0].id}{flag}` runs that call here{how}."
        parts += [_Unbroken(hint), ""]
    return Group(*parts[:-1] or [Text("No call has failed, and no peer is benched.")])


def report(figures: "Report") -> RenderableType:
    from swimpool.views.report import facts, tables

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", overflow="fold")
    grid.add_column(overflow="fold")
    for name, text in facts(figures).items():
        grid.add_row(name, _line(text))
    parts: list[RenderableType] = [_line(shown_path(figures.run), "bold"), grid]
    for title, (header, *rows) in tables(figures).items():
        parts += ["", Text(title, "bold"), _Rows(header, rows, figures=set(header[1:]))]
    return Group(*parts)


def runs(listed: "Sequence[Listed]") -> RenderableType:
    header = "run", "state", "age", "size", "done", "failed", "left"
    rows: list[tuple[str | Text, ...]] = [
        (
            shown_path(each.run),
            Text(each.state, COLOURS[RunState[each.state.upper()]]),
            age(each.begun_unix_s),
            size(each.size_bytes),
            *("-" if n is None else f"{n:,}" for n in (each.done, each.failed, each.left)),
        )
        for each in listed
    ]
    notes = (_line(f"{shown_path(each.run)}: {each.note}", "dim") for each in listed if each.note)
    return Group(_Rows(header, rows, set(header[2:]), header[:3:-1]), *notes)


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not sys.stdout.isatty() and console.width == 80:
        console.width = PIPE_CELLS
    return console


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _line(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def _traceback(text: str) -> RenderableType:
    return Group(*(_Unbroken(f"  {line}") for line in text.expandtabs().rstrip().split("\n")))


def _last(traceback: str) -> Text:
    return _line("  " + traceback.rstrip().rpartition("\n")[2])


def _elements(group: Elements, *, whole: bool) -> Iterator[RenderableType]:
    where = f", on {_hosts(group.hosts)}" if group.hosts else ""
    yield Text.assemble(_line(group.heading, "bold red"), _line(where))
    if group.cause:
        yield _traceback(group.cause) if whole else _last(group.cause)


def _hosts(counts: Mapping[str, int]) -> str:
    names = sorted(counts, key=lambda name: (-counts[name], natural(name)))
    uneven = len(names) > 1 and max(counts.values()) > 1
    words = [f"{name} ({counts[name]:,})" if uneven else name for name in names[:MAX_HOSTS]]
    return ", ".join(words) + f" and {len(names) - MAX_HOSTS:,} more" * (len(names) > MAX_HOSTS)


def _parents(calls: Sequence[str]) -> str:
    if len(calls) > MAX_PARENTS + 1:
        calls = [*calls[: MAX_PARENTS - 1], f"{len(calls) - MAX_PARENTS:,} more", calls[-1]]
    return ", in ".join(calls)


def _progress(run_status: Status, summary: Summary, colour: str) -> Iterator[RenderableType]:
    answered = summary.done + summary.failed
    if total := answered + summary.pending:
        yield _Bar(answered, total, colour)
    counts = Text.assemble(
        (f"{summary.done:,} done", "bold"),
        ", ",
        (f"{summary.failed:,} failed", "bold red" if summary.failed else ""),
        f", {summary.pending:,} left",
    )
    if seconds := run_status.seconds_left:
        counts.append(f"; {rate(summary.calls_per_s)}, about {duration(math.ceil(seconds))} to go")
    yield counts
    if summary.parents:
        yield Text(
            f"{summary.parents:,} of those left have submitted calls, up to {summary.depth} deep, "
            "and more may come"
        )
    if reused := summary.reused:
        yield Text(reuse_line(reused.calls, reused.oldest_unix_s))


def _peers(
    run_status: Status, hosts: tuple[str, ...], rows: int | None
) -> Iterator[RenderableType]:
    everyone, listed = run_status.peers, listed_peers(run_status, hosts)
    workers = sum(peer.workers for peer in everyone)
    where = counted(len({peer.member.host for peer in everyone}), "host")
    line = f"{counted(len(everyone), 'peer')} with {counted(workers, 'worker')} on {where}"
    if suspects := sum(peer.suspect for peer in everyone):
        line += f", {suspects:,} suspect"
    yield Text(line + f"; {len(listed):,} listed" * bool(hosts))
    if listed:
        shown = listed[:rows]
        yield ""
        cells = [_peer_row(peer, saved_ago_s(peer, run_status)) for peer in shown]
        yield _Rows(PEER_COLUMNS, cells, FIGURES, DROPPED_FIRST)
        if more := len(listed) - len(shown):
            yield Text(f"and {more:,} more, which --host NAME or --json lists", "dim")
    if empty := [name for name in hosts if not any(is_on(peer, name) for peer in listed)]:
        yield _line(f"no live peer is on {', '.join(empty)}", "yellow")


def _peer_row(peer: PeerSummary, ages_s: list[float | None]) -> tuple[str | Text, ...]:
    running = (
        call if age_s is None else f"{call} (saved {duration(math.ceil(age_s))} ago)"
        for call, age_s in zip(peer.running, ages_s, strict=True)
    )
    return (
        peer.member.host,
        peer.member.label,
        Text(one_line(peer.role), "bold" if peer.role == "seed" else ""),
        Text("suspect", "bold yellow") if peer.suspect else Text("alive", "green"),
        f"{peer.workers:,}",
        f"{peer.done:,}",
        f"{peer.held:,}",
        ", ".join(running),
    )


class _Unbroken:
    """A line that only the terminal wraps, so that it can be copied."""

    def __init__(self, text: str, style: str = "none") -> None:
        self._text, self._style = one_line(text), style

    def __rich_console__(self, console: Console, _: ConsoleOptions) -> RenderResult:
        yield Segment(self._text, console.get_style(self._style))
        yield Segment.line()


class _Bar:
    def __init__(self, part: int, total: int, colour: str) -> None:
        self._part, self._total, self._colour = part, total, colour

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if console.color_system and not console.no_color:  # without which it has no track
            cells, colour = max(1, min(MAX_BAR_CELLS, options.max_width - 5)), self._colour
            yield ProgressBar(
                self._total, self._part, cells, complete_style=colour, finished_style=colour
            )
            yield Text(f" {100 * self._part // self._total}%")


class _Rows:
    """A table without empty columns. Where it is too wide, it drops some or becomes a list."""

    def __init__(
        self,
        header: Sequence[str],
        rows: Sequence[Sequence[str | Text]],
        figures: set[str],
        droppable: Sequence[str] = (),
    ) -> None:
        cells = [[_line(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        columns = zip(header, zip(*cells, strict=True), strict=True)
        self._columns = {name: column for name, column in columns if any(column)}
        self._figures = figures
        self._droppable = droppable

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> RenderResult:
        widths = {
            name: max(len(name), *(cell.cell_len for cell in column))
            for name, column in self._columns.items()
        }
        for name in widths.keys() & {"host", "running"}:  # which may be cut short
            widths[name] = min(widths[name], MAX_HOST_CELLS)

        def spare() -> int:
            return options.max_width - sum(widths.values()) - 2 * (len(widths) - 1)

        for name in self._droppable:
            if spare() < 0:
                widths.pop(name, None)
        if spare() < 0:
            yield from self._as_list()
            return
        table = Table(box=None, pad_edge=False, header_style="dim")
        for name, width in widths.items():
            justify: Any = "right" if name in self._figures else "left"
            most = width + spare() * (name == "running")
            table.add_column(name, justify=justify, no_wrap=True, max_width=most)
        for row in zip(*(self._columns[name] for name in widths), strict=True):
            table.add_row(*row)
        yield table

    def _as_list(self) -> Iterator[Text]:
        _, *names = self._columns
        for first, *cells in zip(*self._columns.values(), strict=True):
            yield first
            for name, cell in zip(names, cells, strict=True):
                if cell:
                    yield Text.assemble((f"  {name} ", "dim"), cell)
