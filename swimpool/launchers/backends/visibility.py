"""For schedulers that list a new job only after a delay: EC2, and LSF with a query port.

Just after a submission, a job that such a scheduler does not know is not gone, but yet to appear.
Both keep ended jobs in their lists for about an hour, so the two cases can be told apart.
"""

import os
import time
from collections.abc import Callable

from swimpool.store.submissions import JobArray

MAX_LAG_S = 300.0
PATIENCE_S = 40.0  # less than `submissions.CANCEL_S`
POLL_S = 2.0


def may_be_unlisted(array: JobArray) -> bool:
    """Whether it was submitted lately, judged by the age of its script, which every host sees."""
    try:
        return abs(time.time() - os.stat(array.script).st_mtime) < MAX_LAG_S
    except OSError:
        return False


def cancel_as_they_appear(array: JobArray, cancel_listed: Callable[[], bool]) -> None:
    """Repeats `cancel_listed` until it returns True, which says that every element was listed."""
    deadline = time.monotonic() + PATIENCE_S
    while not cancel_listed() and may_be_unlisted(array):
        if time.monotonic() >= deadline:
            raise OSError("it is too new to be listed. Its elements will end as they start.")
        time.sleep(POLL_S)
