"""What each function's calls have used, and what the next launch should ask for."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from swimpool.store.call_logs import Usage, read_call_logs
from swimpool.store.directory import RunDirectory
from swimpool.views.history import History, Life

MEMORY_MARGIN = 1.25
TIME_MARGIN = 1.5
SPARE_CPUS = 0.2  # a call that uses only so much more than a whole number gets no further one
LEAST_CPU_S = 1.0  # in a shorter time, the threads of imports may pass for those of calls
START_S = 120  # for an element to reach Pool()


@dataclass(frozen=True, slots=True)
class Used:
    peak_bytes: int
    cpus: float  # on average


@dataclass(frozen=True, slots=True)
class Advice:
    """One element, with one call at a time, for each worker that the latest launch had."""

    elements: int
    cpus: int
    memory: str
    time: str

    @property
    def text(self) -> str:
        return f"-n {self.elements} --cpus {self.cpus} --memory {self.memory} --time {self.time}"


def read_usage(directory: RunDirectory, history: History) -> dict[str, list[Usage]]:
    """By function, the records of the latest launch that has run it."""
    terms = {term.claim.launch.id: term.claim.term for term in history.terms}
    found: dict[str, dict[int, list[Usage]]] = defaultdict(lambda: defaultdict(list))
    for peer, item in read_call_logs(directory):
        if isinstance(item, Usage):
            life = history.lives.get(peer)
            found[item.function][terms[life.last_term.claim.launch.id] if life else 0].append(item)
    return {function: by_launch[max(by_launch)] for function, by_launch in found.items()}


def used_by(records: list[Usage]) -> Used:
    seconds = math.fsum(each.seconds for each in records)
    cpus = math.fsum(each.cpu_s for each in records) / seconds if seconds else 0.0
    return Used(max(each.peak_bytes for each in records), cpus)


def advise(usage: dict[str, list[Usage]], history: History) -> Advice | None:
    """Options that would suffice to repeat the latest launch that computed something."""
    calls = [records for function, records in usage.items() if function]
    launch_of = {peer: life.last_term.claim.launch.id for peer, life in history.lives.items()}
    attempts = [a for a in history.attempts if a.peer in launch_of and not a.waste]
    if not calls or all(attempt.failed for attempt in attempts):
        return None
    launch = launch_of[max(attempts, key=lambda attempt: attempt.stop_s).peer]
    attempts = [attempt for attempt in attempts if launch_of[attempt.peer] == launch]
    lives = [life for peer, life in history.lives.items() if launch_of[peer] == launch]
    elements = _most_workers(lives)
    measured = (r for r in calls if math.fsum(each.seconds for each in r) >= LEAST_CPU_S)
    cpus = max((used_by(records).cpus for records in measured), default=0.0)
    script_bytes = max((each.peak_bytes for each in usage.get("", ())), default=0)
    memory_bytes = script_bytes + max(used_by(records).peak_bytes for records in calls)
    longest_s = max(attempt.seconds / max(1, attempt.calls) for attempt in attempts)
    share_s = math.fsum(attempt.seconds for attempt in attempts) / elements
    life_s = max(life.stop_s - life.start_s for life in lives)
    return Advice(
        elements,
        max(1, math.ceil(cpus - SPARE_CPUS)),
        _memory(MEMORY_MARGIN * memory_bytes),
        _time(TIME_MARGIN * max(share_s + longest_s, life_s) + START_S),
    )


def _most_workers(lives: list[Life]) -> int:
    """At one time."""
    changes = [(life.start_s, 0, life.workers) for life in lives]
    changes += [(life.stop_s, 1, -life.workers) for life in lives]
    return max(1, *itertools.accumulate(workers for _, _, workers in sorted(changes)))


def _memory(size_bytes: float) -> str:
    mib = 100 * math.ceil(size_bytes / (100 << 20))
    return f"{mib}M" if mib < 4096 else f"{math.ceil(mib / 1024)}G"


def _time(seconds: float) -> str:
    minutes = 5 * math.ceil(seconds / 300)
    return f"{minutes}m" if minutes < 240 else f"{math.ceil(minutes / 60)}h"
