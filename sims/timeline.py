"""A run as rows against time. It says nothing of whether the run was real or simulated."""

import enum
from dataclasses import dataclass


class Activity(enum.Enum):
    ALIVE = "idle"
    WORK = "call"
    WASTED = "call lost or repeated"
    SUSPENDED = "suspended"
    SEED = "seed"


@dataclass(frozen=True, slots=True)
class Bar:
    row: int
    start_s: float
    stop_s: float
    activity: Activity
    worker: int = 0  # calls of different workers share the row's height


@dataclass(frozen=True, slots=True)
class Steal:
    at_s: float
    victim_row: int
    thief_row: int


@dataclass(frozen=True, slots=True)
class Death:
    at_s: float
    row: int
    warned: bool = False


@dataclass(frozen=True, slots=True)
class Timeline:
    title: str
    subtitle: str
    rows: tuple[str, ...]  # their labels, from the top
    bars: tuple[Bar, ...]
    steals: tuple[Steal, ...] = ()
    deaths: tuple[Death, ...] = ()
    death_labels: tuple[str, str] = ("killed", "evicted")  # without a warning, and with one
