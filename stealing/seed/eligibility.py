"""Which live peers can run a job, and what becomes of it when none can."""

from dataclasses import replace

from cachetools import FIFOCache

from swimpool.p2p.record import record
from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config
from swimpool.stealing.ledger.entries import Benched, Job, Outcome
from swimpool.stealing.ledger.state import PEERS_TO_JUDGE_TIME, Ledger
from swimpool.stealing.protocol.outbox import Outbox
from swimpool.stealing.protocol.summary import NO_WORKERS
from swimpool.stealing.resources import Capacity, Size, amounts
from swimpool.stealing.seed.followers import Followers
from swimpool.stealing.settings import RECOVERY

MAX_REASONS = 16
MAX_FUNCTIONS = 256


@record
class Failure:
    outcome: Outcome
    body: bytes


class Eligibility:
    def __init__(self, out: Outbox, config: Config, ledger: Ledger, followers: Followers) -> None:
        self._out = out
        self._config = config
        self._ledger = ledger
        self._followers = followers
        self._large_enough_cache: tuple[object, list[Member]] = None, []
        self._unloadable_since: dict[bytes, float] = {}
        self._refused_since: FIFOCache[str, float] = FIFOCache(MAX_FUNCTIONS)  # by function
        self._reasons: dict[object, tuple[str, float]] = {}  # and when each last held

    def reasons(self) -> list[str]:
        return [text for text, _ in self._reasons.values()]

    def explain(self, key: object, text: str, now: float) -> None:
        if key not in self._reasons:
            if len(self._reasons) == MAX_REASONS:
                return
            if self._config.workers:  # otherwise the script says it, and what is queued
                self._out.say(text)
        self._reasons[key] = text, now

    def forget_reasons(self, before: float) -> None:
        self._reasons = {key: found for key, found in self._reasons.items() if found[1] >= before}

    def able(self, job: Job, now: float) -> list[Member]:
        """The peers that have room for its calls, and can load its function."""
        able = self._large_enough(job.size, now)
        if unable := self._ledger.benched.get(job.function):
            able = [peer for peer in able if peer.id not in unable]
        if able:
            self._unloadable_since.pop(job.function, None)
        return able

    def waits_for_arguments(self, job: Job, now: float) -> bool:
        """For calls whose arguments no live peer can load. A function waits only once."""
        if not self._waits(self._refused_since.setdefault(job.name, now), now):
            return False
        self.explain(
            (job.name, "arguments"),
            f"no live peer can load the arguments of some calls of {job.name}; those wait "
            f"{RECOVERY.able_peer_s:.0f} s for one that can, and then fail with the reason",
            now,
        )
        return True

    def lacks_only_time(self, job: Job, now: float) -> bool:
        return not self._large_enough(job.size, now) and any(
            capacity.holds(replace(job.size, duration_s=0.0)) for capacity in self._capacities()
        )

    def verdict(self, job: Job, now: float) -> Failure | None:
        """For a job that no live peer can run. None means that it waits, and the log says why."""
        if large := self._large_enough(job.size, now):
            benched = self._ledger.benched[job.function]
            if self._out.me.id not in benched and self._config.capacity.holds(job.size):
                return self._on_too_long(job, now)  # a new element like this one could run it
            return self._on_unloadable(job, benched[large[0].id], now)
        if self.lacks_only_time(job, now):
            return self._on_too_long(job, now)
        size = job.size
        if not any(capacity.cpus for capacity in self._capacities()):
            self.explain("no workers", NO_WORKERS, now)
            return None
        largest = max(self._capacities(), key=lambda c: (c.gpus * bool(size.gpus), c.cpus))
        needs = f"needs {amounts(size.cpus, size.gpus or None, size.memory_bytes)}"
        has = amounts(
            largest.cpus,
            largest.gpus if size.gpus else None,
            size.memory_bytes and largest.memory_bytes,
        )
        if not self._config.shared:
            text = f"{needs}, but this process may use only {has}. Ask for less in pool.options()."
            return Failure(Outcome.UNFIT, text.encode())
        self.explain(
            (job.name, size),
            f"each call of {job.name} {needs}, which no live peer has (the largest has {has}). "
            "They wait for a larger one; `swimpool launch` takes --cpus, --gpus and --memory, and "
            "pool.launch() the same.",
            now,
        )
        return None

    def _waits(self, since: float, now: float) -> bool:
        return now < self._followers.wait_ends_at(since, RECOVERY.able_peer_s)

    def _capacities(self) -> list[Capacity]:
        followers = self._followers.open.values()
        capacities = [s.info.capacity for s in followers if s.info and s.takes_calls]
        return capacities or [self._config.capacity]

    def _large_enough(self, size: Size, now: float) -> list[Member]:
        key = size, self._followers.version, size.duration_s and now
        if self._large_enough_cache[0] != key:
            sessions = self._followers.open.values()
            self._large_enough_cache = key, [s.member for s in sessions if s.at_once(size, now)]
        return self._large_enough_cache[1]

    def _on_unloadable(self, job: Job, benched: Benched, now: float) -> Failure | None:
        if self._waits(self._unloadable_since.setdefault(job.function, now), now):
            self.explain(
                job.function,
                f"no live peer can load {job.name}; its calls wait {RECOVERY.able_peer_s:.0f} s "
                "for one that can, and then fail with the reason",
                now,
            )
            return None
        return Failure(Outcome.RAISED, benched.error)

    def _on_too_long(self, job: Job, now: float) -> Failure | None:
        ledger, duration_s = self._ledger, job.size.duration_s
        if len(ledger.first_peers) == PEERS_TO_JUDGE_TIME and duration_s > ledger.longest_life_s:
            text = (
                f"is declared to take {duration_s:g} s, but no element of this launch began with "
                f"more than {ledger.longest_life_s:.0f} s. Launch with a longer time limit."
            )
            return Failure(Outcome.UNFIT, text.encode())
        self.explain(
            (job.name, job.size),
            f"each call of {job.name} is declared to take {duration_s:g} s, and no live peer has "
            "that much time left. They wait for one that has.",
            now,
        )
        return None
