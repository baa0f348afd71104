"""What the `Saved` entries add up to: for one call, for the run, and in a log that is in memory."""

from dataclasses import dataclass, field, replace

from swimpool.p2p.wire import PeerId
from swimpool.stealing.ids import JobId
from swimpool.stealing.ledger.entries import Blob, Entry, Occasion, Result, Saved
from swimpool.stealing.settings import CHECKPOINTS


@dataclass(slots=True)
class Saves:
    """Those of one call that has no result yet."""

    steps: int = 0  # of the furthest state
    advanced_on: PeerId = b""  # the peer whose attempt got furthest. Its end is no sign of a fault
    latest: Saved | None = None
    saved_unix_s: float = 0.0
    worked_s: float = 0.0  # by all attempts
    with_states: list[Saved] = field(default_factory=list)  # the furthest first

    def add(self, saved: Saved) -> bool:
        """Returns whether the call has advanced."""
        is_save = saved.occasion is not Occasion.RESUMED
        if advanced := saved.steps > self.steps or saved.folder_changed:
            self.steps = max(self.steps, saved.steps)
            self.advanced_on = saved.peer if is_save else b""
        self.latest = saved
        self.worked_s += saved.worked_s
        if is_save:
            self.saved_unix_s = saved.unix_s
        if saved.state:
            others = (each for each in self.with_states if each.steps != saved.steps)
            ranked = sorted([saved, *others], key=lambda each: -each.steps)
            self.with_states = ranked[: CHECKPOINTS.states_kept]
        return advanced

    def states(self, distrusted: int = 0) -> list[Blob]:
        """Those with fewer steps than `distrusted`, unless that is 0."""
        trusted = (each for each in self.with_states if not 0 < distrusted <= each.steps)
        return [each.state for each in trusted if each.state]


class LossRate:
    """How long calls work, on average, until they are cut off without a last save."""

    def __init__(self) -> None:
        self._worked_s = 0.0
        self._losses = 0
        self.between_losses_s = CHECKPOINTS.between_losses_s

    def add(self, saved: Saved, before: Saved | None) -> None:
        """`before` is the same call's entry before this one."""
        self._worked_s += saved.worked_s
        if saved.occasion is Occasion.RESUMED and before:
            self._losses += before.occasion is not Occasion.WARNING
        if self._losses:
            self.between_losses_s = self._worked_s / self._losses


class StateSweeper:
    """Drops outdated states from a log in memory. Their entries stay, and so do all positions."""

    def __init__(self) -> None:
        self._new_bytes = 0

    def on_added(self, entry: Entry, log: list[Entry]) -> None:
        if type(entry) is Saved and entry.state:
            self._new_bytes += len(entry.state.data)
            if self._new_bytes > CHECKPOINTS.outdated_state_bytes:
                self._new_bytes = 0
                _drop_outdated_states(log)


def _drop_outdated_states(log: list[Entry]) -> None:
    unfinished: dict[JobId, dict[int, Saves]] = {}
    for entry in log:
        if type(entry) is Saved and entry.state:
            of_job = unfinished.setdefault(entry.span.job, {})
            of_job.setdefault(entry.span.start, Saves()).add(entry)
        elif type(entry) is Result and (of_job := unfinished.get(entry.job, {})):
            for call in [call for call in of_job if entry.start <= call < entry.stop]:
                del of_job[call]
    calls = (saves for of_job in unfinished.values() for saves in of_job.values())
    kept = {id(saved) for saves in calls for saved in saves.with_states}
    for at, entry in enumerate(log):
        if type(entry) is Saved and entry.state and id(entry) not in kept:
            log[at] = replace(entry, state=None)
