"""Shows how the script's calls are coming on: as a bar on a terminal or in a cell, or as lines."""

import atexit
import contextlib
import contextvars
import functools
import html
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TextIO

from swimpool import process
from swimpool.script import notebook
from swimpool.text import counted

BAR_AFTER_S = 1.0
BAR_EVERY_S = 0.2
PAUSE_S = 1.0  # a shorter gap between an optimiser's generations does not end the work
FIRST_LINE_S = 30.0
LAST_LINE_S = 600.0


class Tally:
    """Calls that a session has submitted, and those that are over."""

    def __init__(self) -> None:
        self.submitted = self.over = 0
        self.busy = threading.Event()  # set with each submission
        self.overdue = False  # some call is, so the time to go is anybody's guess
        self.closed = False
        self.holdup = ""  # why calls cannot start
        self.shows_holdup = False  # so nobody need say it
        self.on_add: Callable[[], None] | None = None
        self.on_rest: Callable[[], None] = lambda: None

    def add(self, calls: int) -> None:
        if self.on_add:
            self.on_add()
        self.submitted += calls
        if not self.busy.is_set():
            self.busy.set()

    def settle(self, calls: int) -> None:
        self.over += calls
        if self.over == self.submitted:
            self.on_rest()

    def close(self) -> None:
        self.closed = True
        self.on_rest()
        self.busy.set()


def show_progress(tally: Tally, wanted: bool | None, in_batch: bool) -> None:
    """By default there is a bar on a terminal or in a cell, lines in a batch job, or nothing."""
    on_terminal, in_cell = os.isatty(2), notebook.is_kernel()
    if not (wanted or (wanted is None and (on_terminal or in_cell or in_batch))):
        return
    watch: Callable[[], None]
    if in_cell:
        watch = _CellBar(tally).watch
    else:
        display = _terminal_bar() if on_terminal else _Lines()
        tally.on_rest, watch = display.hide, functools.partial(_watch, tally, display)
    with process.signals_held():
        threading.Thread(target=watch, daemon=True).start()


def _watch(tally: Tally, display: "_Bar | _Lines") -> None:
    base = 0
    while tally.busy.wait() and not tally.closed:
        began = active = time.monotonic()
        while not tally.closed and time.monotonic() < active + PAUSE_S:
            tally.busy.clear()
            time.sleep(BAR_EVERY_S)
            done, total, now = tally.over - base, tally.submitted - base, time.monotonic()
            if done < total:
                active = now
                display.show(done, total, now - began, tally.overdue)
            elif tally.busy.is_set():
                active = now
            if tally.over == tally.submitted:
                display.hide()
        display.reset()
        base = tally.over


def _figures(done: int, total: int, elapsed_s: float, overdue: bool) -> str:
    text = f"{done:,}/{total:,} calls"
    if overdue:
        text += ", at least one overdue"
    elif done:
        rate = done / elapsed_s
        text += f", {rate:,.0f}/s" if rate >= 10 else f", {60 * rate:.3g}/min"
        text += f", {_duration((total - done) / rate)} to go"
    return text


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class _Lines:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._next_s = FIRST_LINE_S

    def hide(self) -> None:
        pass

    def show(self, done: int, total: int, elapsed_s: float, overdue: bool) -> None:
        if elapsed_s >= self._next_s:
            self._next_s += min(self._next_s, LAST_LINE_S)
            process.say(_figures(done, total, elapsed_s, overdue))


@dataclass
class _Cell:
    execution: int | None
    context: contextvars.Context  # by which the kernel knows where an output belongs
    base: int  # the calls that were over before it
    began: float
    display: Any = None
    shown: object = None  # the figures of a bar that is at rest


class _CellBar:
    """One bar, in the last cell that has submitted calls. Each cell keeps its bar's last state."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._cell: _Cell | None = None
        tally.on_add, tally.shows_holdup = self._on_add, True

    def watch(self) -> None:
        tally, cell = self._tally, None
        while tally.busy.wait() and not tally.closed:
            tally.busy.clear()
            at_rest = False
            while not at_rest and not tally.closed:
                time.sleep(BAR_EVERY_S)
                at_rest = tally.over == tally.submitted
                if cell and cell is not self._cell and cell.display and not cell.shown:
                    cell.display.update({"text/plain": "", "text/html": ""}, raw=True)
                if cell := self._cell:
                    self._draw(cell)

    def _on_add(self) -> None:
        if not self._cell or self._cell.execution != notebook.execution():
            context, over = contextvars.copy_context(), self._tally.over
            self._cell = _Cell(notebook.execution(), context, over, time.monotonic())

    def _draw(self, cell: _Cell) -> None:
        tally, elapsed_s = self._tally, time.monotonic() - cell.began
        done, total = tally.over - cell.base, tally.submitted - cell.base
        if cell.shown == total or (not cell.display and (elapsed_s < BAR_AFTER_S or done == total)):
            return
        if done < total:
            cell.shown, text = None, _figures(done, total, elapsed_s, tally.overdue)
            text = f"{done:,}/{total:,} calls; {tally.holdup}" if tally.holdup else text
        else:
            cell.shown, text = total, f"{counted(total, 'call')} in {_duration(elapsed_s)}"
        bar = f'<progress value="{done}" max="{total}" style="width: 20em"></progress>'
        bundle = {"text/plain": text, "text/html": f"<div>{bar} {html.escape(text)}</div>"}
        if cell.display:
            cell.display.update(bundle, raw=True)
        else:
            show = sys.modules["IPython"].display.display
            cell.display = cell.context.run(show, bundle, raw=True, display_id=True)


class _Bar:
    """It leaves the cursor at its own start, so whoever writes next need only erase the line."""

    def __init__(self) -> None:
        self._drawn = False
        self._mid_line = False  # the script has a prompt or a bar of its own there
        self._lock = threading.RLock()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, TypeError):
                stream.write = self._erasing(stream)  # type: ignore[method-assign]
        atexit.register(self.hide)
        os.register_at_fork(after_in_child=self._forget_lock)

    def reset(self) -> None:
        self.hide()

    def hide(self) -> None:
        with self._lock:
            if self._drawn:
                self._drawn = False
                process.write_all(2, b"\r")  # it erases the line first

    def show(self, done: int, total: int, elapsed_s: float, overdue: bool) -> None:
        if elapsed_s < BAR_AFTER_S or not _in_foreground():
            return
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        console = Console(stderr=True)
        if console.is_dumb_terminal:
            return
        figures = _figures(done, total, elapsed_s, overdue)
        row = Table.grid(padding=(0, 1))
        width = min(40, console.width - len(figures) - 2)
        row.add_row(*[ProgressBar(total, done, width)] * (width >= 5), figures[: console.width - 1])
        with console.capture() as captured:
            console.print(row, end="")
        with self._lock:
            if not self._mid_line:
                self._drawn = True
                process.write_all(2, captured.get().splitlines()[0].rstrip().encode() + b"\r")

    def _forget_lock(self) -> None:
        self._lock = threading.RLock()

    def _erasing(self, stream: TextIO) -> Callable[[str], int]:
        write = stream.write

        def erase_and_write(text: str) -> int:
            if text:
                with self._lock:
                    self.hide()
                    self._mid_line = not text.endswith("\n")
            return write(text)

        return erase_and_write


@functools.cache
def _terminal_bar() -> _Bar:
    return _Bar()


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:
        return False
