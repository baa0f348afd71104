"""The time to the answer, and the work done in vain, while elements are killed at random.

Every system meets the same kills. A killed element is replaced after a pause. If it had Dask's or
Ray's script and head, their other elements are restarted with it, as by a user who never sleeps.
"""

import contextlib
import itertools
import json
import math
import random
import secrets
import socket
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from systems import LOOPBACK, offline
from table import Row, show
from workloads import CALLS, STEP_S, STEPS, STEPS_FILE, WORKLOADS

from tests.clusters.scratch import scratch_farm
from tests.farm import Element, Farm

ELEMENTS = 6
LIFE_S, REQUEUE_S = 60.0, 3.0  # an element's mean life, and the pause until it is replaced
IDEAL_S = CALLS * STEPS * STEP_S / ELEMENTS
GIVE_UP_S = 6 * IDEAL_S
NAMES = {
    "swimpool": "swimpool",
    "jug": "jug",
    "dask+cache": "Dask, cached by hand",
    "ray+cache": "Ray, cached by hand",
    "dask": "Dask",
    "ray": "Ray",
}
ELEMENT = Path(__file__).with_name("preempted.py")


class Kill(NamedTuple):
    at_s: float
    element: int  # 0 is whichever has the script


class Outcome(NamedTuple):
    seconds: float  # inf if there was no answer in time
    wasted: float  # the steps done in vain, as a share of those needed; with no answer, all


def schedules() -> Iterator[list[Kill]]:
    """Those random ones that are not mild, and kill the script while it has work to lose."""
    for seed in itertools.count():
        rng = random.Random(seed)
        gaps_s = [rng.expovariate(ELEMENTS / LIFE_S) for _ in range(100)]
        kills = [Kill(at_s, rng.randrange(ELEMENTS)) for at_s in itertools.accumulate(gaps_s)]
        early = [kill for kill in kills if kill.at_s < IDEAL_S]
        is_mild = len(early) < ELEMENTS * IDEAL_S / LIFE_S  # it has fewer than the mean
        if not is_mild and any(kill.at_s > IDEAL_S / 4 and not kill.element for kill in early):
            yield kills


class Array:
    def __init__(self, farm: Farm, system: str, workload: str) -> None:
        self._farm, self._system, self._workload = farm, system, workload
        self._has_head = system not in ("swimpool", "jug")
        self._running: dict[int, Element] = {}
        self._due = dict.fromkeys(range(ELEMENTS), 0.0)
        self._port, self._token = 0, secrets.token_hex()
        self.steps = farm.folder / "steps"
        self.steps.touch()

    def preempt(self, place: int, now_s: float) -> None:
        running = self._running
        seed = max(running, key=lambda at: running[at].term, default=0)
        if seed and running[seed].term:  # the schedule's element 0 is the one with the script
            place = {0: seed, seed: 0}.get(place, place)
        if place in running:
            self._kill(place)
            self._due[place] = now_s + REQUEUE_S

    def replace(self, now_s: float) -> None:
        for place, element in list(self._running.items()):
            if element.process.poll():
                print(f"element {place} failed by itself:\n{element.err[-2000:]}", file=sys.stderr)
                self._kill(place)
                self._due[place] = now_s + REQUEUE_S
        for place in sorted(place for place, due_s in self._due.items() if due_s <= now_s):
            if self._has_head and not place:
                self._port = _free_port()
                for other in list(self._running):
                    self._kill(other)
                    self._start(other)
            del self._due[place]
            self._start(place)

    def _start(self, place: int) -> None:
        command = sys.executable, ELEMENT, self._system, self._workload, place, self._port
        variables = offline(self._farm) | {STEPS_FILE: self.steps, "RAY_AUTH_TOKEN": self._token}
        self._running[place] = self._farm.spawn(*command, **variables)

    def _kill(self, place: int) -> None:
        element = self._running.pop(place)
        element.kill()
        while processes := element.processes():  # Ray's have groups of their own
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def trial(system: str, workload: str, schedule: Sequence[Kill], expected: object) -> Outcome:
    with scratch_farm() as farm:
        array, answer = Array(farm, system, workload), farm.folder / "answer"
        kills, began = deque(schedule), time.monotonic()
        while (now_s := time.monotonic() - began) < GIVE_UP_S and not answer.exists():
            while kills[0].at_s <= now_s:
                array.preempt(kills.popleft().element, now_s)
            array.replace(now_s)
            time.sleep(0.05)
        worked = array.steps.stat().st_size / (CALLS * STEPS)
        if not answer.exists():
            return Outcome(math.inf, worked)
        assert json.loads(answer.read_text()) == expected
        return Outcome(now_s, worked - 1)


def draw(found: dict[str, dict[str, list[Outcome]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), dpi=130, layout="constrained")
    for axes, (workload, by_system) in zip(
        figure.subplots(1, len(found), sharex=True, sharey=True), found.items(), strict=True
    ):
        for row, (system, outcomes) in enumerate(by_system.items()):
            seconds, wasted = map(statistics.median, zip(*outcomes, strict=True))
            colour = "#f2b100" if system == "swimpool" else "#7fb2dc"
            bar = axes.barh(row, min(seconds, GIVE_UP_S), 0.62, color=colour)
            label = f"{seconds:.0f} s, {wasted:.0%} in vain" if seconds < math.inf else "no answer"
            axes.bar_label(bar, [label], padding=4, fontsize=9)
        axes.axvline(IDEAL_S, color="#22262b", linestyle=":", linewidth=1)
        axes.set_yticks(range(len(by_system)), [NAMES[system] for system in by_system])
        axes.set(ylim=(len(by_system) - 0.5, -0.5), xlabel="seconds to the answer (dotted: ideal)")
        axes.margins(x=0.55)
        axes.set_title(f"a {workload} of {CALLS} calls", loc="left", weight="bold")
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path)


def main(repeats: int, *, rivals: bool, chart: Path | None) -> None:
    systems = list(NAMES) if rivals else ["swimpool"]
    found: dict[str, dict[str, list[Outcome]]] = {}
    for workload, compute in WORKLOADS.items():
        expected = compute(lambda function, xs: list(map(function, xs)))
        by_system = found[workload] = {system: [] for system in systems}
        for schedule, system in itertools.product(itertools.islice(schedules(), repeats), systems):
            by_system[system].append(outcome := trial(system, workload, schedule, expected))
            print(f"{workload}, {NAMES[system]}: {outcome.seconds:.0f} s", file=sys.stderr)
        titles = f"seconds to the answer; {IDEAL_S:.0f} is ideal", "work done in vain"
        for at, (title, form) in enumerate(zip(titles, (".0f", ".1%"), strict=True)):
            rows = ((Row(NAMES[s], form), each[at]) for s in systems for each in by_system[s])
            show(f"a {workload} under preemption: {title}", rows)
    if chart:
        draw(found, chart)
