"""A batch scheduler: either an array that is kept full, or a schedule that is played as written."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from swimpool.sims.cluster.element import Element
from swimpool.sims.cluster.world import World
from swimpool.sims.workload import host_name

VERBS: dict[str, Callable[[Element], None]] = {
    "kill": Element.kill,
    "vanish": Element.vanish,
    "stop": Element.stop,
    "continue": Element.resume,
    "evict": Element.evict,
}


@dataclass(frozen=True, slots=True)
class Action:
    at_s: float
    verb: Literal["start", "kill", "vanish", "stop", "continue", "evict"]
    element: int  # any number that names it within the schedule
    host: str | None = None  # for "start"; by default each element has its own


def play(world: World, schedule: Iterable[Action]) -> None:
    """Schedules the actions. They happen as the world runs."""
    elements: dict[int, Element] = {}

    def act(action: Action) -> None:
        if action.verb == "start":
            elements[action.element] = world.start(host=action.host)
        else:
            VERBS[action.verb](elements[action.element])

    started = set()
    for action in sorted(schedule, key=lambda action: action.at_s):
        if action.verb == "start":
            started.add(action.element)
        elif action.verb not in VERBS:
            raise ValueError(f"{action} has no known verb. Use start, {', '.join(VERBS)}.")
        elif action.element not in started:
            raise ValueError(f"{action} comes before that element's start. Add one.")
        world.clock.at(action.at_s, act, action)


class Array:
    """A job array that is kept full: an element that ends before the run does is queued again."""

    def __init__(self, world: World, size: int) -> None:
        self._world = world
        self._rng = world.fork_rng()
        self.size = size
        self.hosts = [host_name(index) for index in range(size)]
        self.lifetime_s = math.inf  # the mean; lifetimes are exponential
        self.time_limit_s = math.inf
        self.requeue_s = 2.0  # the mean wait for a replacement
        self.replaces = True
        self.deaths = "mixed"
        self.warning_s = 2.0  # from the signal to SIGKILL
        self.unable_share = 0.0  # of the elements, which cannot load the function
        self.edited_share = 0.0  # of those that start once a script has submitted calls
        self.harmless = False  # lifetimes and time limits no longer apply
        world.when_gone = self._on_gone

    def launch(self, over_s: float = 0.0) -> None:
        for index in range(self.size):
            self._world.clock.after(over_s * self._rng.random() * bool(index), self.start, index)

    def start(self, index: int) -> None:
        world = self._world
        if world.ended:
            return
        host = self.hosts[index % len(self.hosts)]
        edited = world.trace.first_submit_at is not None and self._rng.random() < self.edited_share
        element = world.start(host=host, index=index, time_limit_s=self.time_limit_s, edited=edited)
        element.can_load = self._rng.random() >= self.unable_share
        if self.lifetime_s < math.inf:
            world.clock.after(self._rng.expovariate(1 / self.lifetime_s), self.preempt, element)
        if self.time_limit_s < math.inf:
            world.clock.after(self.time_limit_s, self._time_out, element)

    def preempt(self, element: Element) -> None:
        how = self.deaths
        if how == "mixed":
            how = self._rng.choice(("kill", "kill", "vanish", "evict"))
        self._remove(element, how)

    def _time_out(self, element: Element) -> None:
        self._remove(element, "evict" if self.deaths == "mixed" else self.deaths)

    def _remove(self, element: Element, how: str) -> None:
        if self.harmless or self._world.ended:
            return
        VERBS[how](element)
        if how == "evict":
            self._world.clock.after(self.warning_s, element.kill)

    def _on_gone(self, element: Element) -> None:
        if self.replaces:
            wait_s = self.requeue_s * (0.5 + self._rng.random())
            self._world.clock.after(wait_s, self.start, element.trace.index)
