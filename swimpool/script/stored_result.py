"""A future's large result, which is read only when it is asked for."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from swimpool import notices, process
from swimpool.script.results import LazyResult
from swimpool.store.bodies import LostBody, Reference

MAX_LOSSES = 3  # of one call's result; after that, its loss is an error

F = TypeVar("F")


class StoredResult(Generic[F]):
    def __init__(
        self,
        arrival: LazyResult,
        reference: Reference,
        earlier: "tuple[Reference, ...]",
        compute_again: Callable[["StoredResult[F]"], F],
    ) -> None:
        """`earlier` are the same call's results that have been lost."""
        self.arrival, self.reference, self.earlier = arrival, reference, earlier
        self.job, self.voided = arrival.job, arrival.voided()
        self.successor: F | None = None  # the future of the same call, once this is lost
        self.lock = threading.RLock()
        self._compute_again = compute_again
        if earlier and earlier[-1].digest != reference.digest:
            notices.warn(
                f"a large result of {self.job.name} was lost and computed again, and the new one "
                "differs. Calls that had used the old one keep their results. If it draws random "
                "numbers, pass it a seed."
            )

    def renew(self, lost: LostBody) -> bool:
        """Returns whether that is this result, and it has a successor now."""
        with self.lock:
            if lost.place != self.reference[:2] or len(self.earlier) >= MAX_LOSSES:
                return False
            if self.successor is None:
                process.say(f"{lost}, so that call of {self.job.name} runs again")
                self.successor = self._compute_again(self)
            return True
