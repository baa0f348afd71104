"""When a peer that has nothing to do gives its allocation back."""

import math

from swimpool.p2p.wire import Member
from swimpool.stealing.config import Config, Storage
from swimpool.stealing.execution.executor import Executor
from swimpool.stealing.follower.leader_view import LeaderView
from swimpool.stealing.seed.seed import Seed

LAST_LOOK_S = 1.0  # for shorter calls, once it has no time for the long ones

_IDLE = (
    "this peer has had nothing to do for {0.idle_timeout_s:g} s, and leaves. "
    "SWIMPOOL_IDLE_TIMEOUT sets how long it waits."
)
_SPENT = (
    "this peer has too little time left for the calls that are waiting, and leaves them to others"
)


def leave_at(
    me: Member, config: Config, allegiance: LeaderView, crew: Executor, seed: Seed | None
) -> tuple[float, str]:
    """Also returns the reason, as a template for `config`."""
    office = allegiance.office
    if office is None or crew.idle_since == math.inf or not config.shared:
        return math.inf, ""
    if me.id == office.seed.id:
        # With a run directory the next element goes on from here, so it had better start soon.
        stuck = seed and config.storage is Storage.DIRECTORY and seed.requeuer.out_of_time_since
        return (stuck or math.inf) + LAST_LOOK_S, _SPENT
    # While there is no seed, this peer may be needed; unless it is cut off for good.
    since = max(crew.idle_since, allegiance.trouble_since or -math.inf)
    spent_at = max(since, crew.feeder.spent_at) + LAST_LOOK_S
    if me.id in office.heirs[:1]:
        return (spent_at if config.storage is Storage.DIRECTORY else math.inf), _SPENT
    return min((since + config.idle_timeout_s, _IDLE), (spent_at, _SPENT))
