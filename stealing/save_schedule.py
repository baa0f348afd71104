"""When a long call saves its state. Real workers and simulated ones both follow this."""

import math

from swimpool.stealing.settings import CHECKPOINTS


def best_interval_s(cost_s: float, between_losses_s: float) -> float:
    """Young and Daly's interval, at which saving takes as long as repeating what is lost."""
    return max(CHECKPOINTS.first_save_s, math.sqrt(2 * cost_s * between_losses_s))


class SaveSchedule:
    """The intervals of one attempt start short, and double up to the best one."""

    def __init__(self, now: float, ends_at: float) -> None:
        """`ends_at` is the element's time limit, or infinity."""
        self._ends_at = ends_at
        self._interval_s = CHECKPOINTS.first_save_s
        self.due_at = now + self._interval_s

    def on_save(self, now: float, cost_s: float, step_s: float, between_losses_s: float) -> None:
        """`step_s` is the time from one chance to save until the next."""
        self._interval_s = min(2 * self._interval_s, best_interval_s(cost_s, between_losses_s))
        last_chance_at = self._ends_at - 2 * (cost_s + step_s) - CHECKPOINTS.limit_margin_s
        self.due_at = now + self._interval_s
        if now < last_chance_at:
            self.due_at = min(self.due_at, last_chance_at)
