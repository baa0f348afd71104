"""The settings of `pool.options`, checked."""

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from swimpool.stealing.resources import NO_NEEDS, UNLIMITED, Needs, host_key

MAX_RETRIES = 100
MAX_DEVICES = 1 << 16
MAX_HOSTS = 64  # that one call prefers; any further ones are ignored
MAX_HOST_CHARS = 255
MIN_MEMORY_BYTES = 1 << 20  # a smaller number was surely meant in another unit

Time: TypeAlias = float | str | timedelta
Prefer: TypeAlias = Callable[..., str | Iterable[str] | None]


class Keywords(TypedDict, total=False):
    timeout: Time | None
    retries: int
    errors: Literal["raise", "return"]
    cpus: int
    gpus: int | None
    memory: float | str | None
    duration: Time | None
    prefer: Prefer | None
    version: object


@dataclass(frozen=True, slots=True)
class Options:
    needs: Needs | None = None
    return_errors: bool = False
    prefer: Prefer | None = None
    version: object = None
    wrap_errors: bool = False  # a map yields the `Failure` of a call that has raised
    by_reference: bool = True  # off for a library that reads each result as soon as it comes

    def updated(self, given: Keywords) -> "Options":
        if unknown := given.keys() - Keywords.__annotations__.keys():
            known = ", ".join(Keywords.__annotations__)
            raise TypeError(f"options() has no {min(unknown)!r}. It takes {known}.")
        needs = self.needs or NO_NEEDS
        size = needs.size
        if "cpus" in given:
            size = replace(size, cpus=_count("cpus", given["cpus"], 1, MAX_DEVICES))
        if "gpus" in given:
            gpus = None if given["gpus"] is None else _count("gpus", given["gpus"], 0, MAX_DEVICES)
            size = replace(size, gpus=gpus)
        if "memory" in given:
            size = replace(size, memory_bytes=_bytes(given["memory"]))
        if "duration" in given:
            size = replace(size, duration_s=_seconds("duration", given["duration"]) or 0.0)
            if size.duration_s == math.inf:
                raise ValueError("duration must be finite; None means that it is not known")
        if "timeout" in given:
            needs = replace(needs, timeout_s=_seconds("timeout", given["timeout"]) or math.inf)
        if "retries" in given:
            needs = replace(needs, retries=_count("retries", given["retries"], 0, MAX_RETRIES))
        needs = replace(needs, size=size)
        errors = given.get("errors", "return" if self.return_errors else "raise")
        if not isinstance(errors, str) or errors not in ("raise", "return"):
            raise ValueError(f"errors must be 'raise' or 'return', not {errors!r}")
        prefer = given.get("prefer", self.prefer)
        if prefer is not None and not callable(prefer):
            raise TypeError(
                "prefer must be a function of a call's arguments that returns host names, as in "
                f"prefer=lambda x: ['node1'], not {prefer!r}"
            )
        version = given.get("version", self.version)
        settings = errors == "return", prefer, version
        return Options(
            None if needs == NO_NEEDS else needs, *settings, by_reference=self.by_reference
        )

    @classmethod
    def of_pool(cls, max_tasks_per_child: int | None) -> "Options":
        if max_tasks_per_child is None:
            return cls()
        calls = _count("max_tasks_per_child", max_tasks_per_child, 1, UNLIMITED)
        return cls(Needs(worker_calls=calls))

    @property
    def has_duration(self) -> bool:
        return self.needs is not None and self.needs.size.duration_s > 0

    def without_duration(self) -> "Options":
        """For calls that go on after their element has ended, and so may start on any."""
        return self.updated({"duration": None})

    def needs_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Needs | None:
        """The needs of one call, with the hosts that it prefers."""
        found = self.prefer(*args, **kwargs) if self.prefer else None
        if found is None:
            return self.needs
        names = (
            list(found) if isinstance(found, Iterable) and not isinstance(found, str) else [found]
        )
        if not all(isinstance(name, str) and len(name) <= MAX_HOST_CHARS for name in names):
            raise TypeError(f"prefer must return a host name, several, or None, not {found!r:.200}")
        hosts = tuple(dict.fromkeys(filter(None, map(host_key, names))))[:MAX_HOSTS]
        return replace(self.needs or NO_NEEDS, hosts=hosts) if hosts else self.needs


def _count(name: str, given: Any, least: int, most: int) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {given!r}")
    if not least <= given <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {given}")
    return int(given)


def _seconds(name: str, given: Any) -> float | None:
    if given is None:
        return None
    if isinstance(given, str):
        from swimpool.units import exact_duration_s

        return exact_duration_s(given)
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"{name} must be seconds, or a time such as '90m', not {given!r}")
    if not _float(seconds) > 0:
        raise ValueError(f"{name} must be greater than 0, or None")
    return _float(seconds)


def _float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _bytes(given: Any) -> int:
    if given is None:
        return 0
    if isinstance(given, str):
        from swimpool.units import size_mib

        return size_mib(given) << 20
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise TypeError(f"memory must be bytes, or a size such as '4G', not {given!r}")
    if not MIN_MEMORY_BYTES <= _float(given) < 1 << 60:
        raise ValueError(f"memory={given!r} counts bytes. Give a unit, as in memory='4G'.")
    return int(float(given))
