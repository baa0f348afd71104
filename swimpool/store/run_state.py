"""The states of a run, which are also the exit statuses of the commands."""

import enum

from swimpool.stealing.claims import End


class RunState(enum.IntEnum):
    FINISHED = 0
    FAILED = 1
    UNKNOWN = 2  # only by mDNS, where a run leaves no trace
    RUNNING = 3
    INCOMPLETE = 4
    STOPPED = 5

    @classmethod
    def after(cls, end: End) -> "RunState":
        return cls[end.how.name]
