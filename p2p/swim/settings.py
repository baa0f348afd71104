"""The protocol's numbers, and how they scale. `members` always counts this peer too."""

import math

from swimpool.p2p.record import record
from swimpool.p2p.swim.messages import MAX_WITNESSES


@record
class Settings:
    """Each comment says what raising the number costs."""

    period_s: float = 1.0  # everything is noticed later
    ack_timeout_s: float = 0.5  # helpers and the stream get less of the period
    helpers: int = 3  # more datagrams for each missed ack
    suspicion_periods: float = 4.0  # a dead peer's calls wait longer
    unconfirmed_factor: float = 6.0  # the same, when nobody confirms the suspicion
    retransmit_factor: int = 4  # fuller datagrams after each change
    gossip_fanout: int = 3  # more datagrams in each period while there is news
    sync_periods: float = 30.0  # what gossip missed is repaired later
    forget_s: float = 3600.0  # more of the dead are stored, sent and tried

    def __post_init__(self) -> None:
        if not 0 < self.ack_timeout_s < self.period_s:
            raise ValueError(
                f"ack_timeout_s is {self.ack_timeout_s}, which leaves no time for a probe: "
                f"choose a value between 0 and period_s ({self.period_s})"
            )


def suspicion_timeout_s(settings: Settings, members: int) -> float:
    """How long a suspect has to refute: gossip needs about log N rounds to reach it."""
    return settings.suspicion_periods * max(1.0, math.log10(members)) * settings.period_s


def confirmations_wanted(members: int, suspects: int, healthy: bool) -> int:
    """How many others must fail to reach a suspect before the timeout is at its shortest.

    When several fall silent together, those who would confirm are probably dead too. Waiting for
    them makes sense only if there is some sign that the fault is our own.
    """
    if suspects > 1 and healthy:
        return 0
    return max(0, min(MAX_WITNESSES - 1, members - 1 - suspects))


def suspicion_stretch(settings: Settings, confirmations: int, wanted: int) -> float:
    """Lifeguard's factor on the timeout, which falls to 1 as confirmations come in."""
    if confirmations >= wanted:
        return 1.0
    progress = math.log(confirmations + 1) / math.log(wanted + 1)
    return settings.unconfirmed_factor - (settings.unconfirmed_factor - 1) * progress


def retransmits(settings: Settings, members: int) -> int:
    """How often each peer passes on one piece of news."""
    return settings.retransmit_factor * math.ceil(math.log10(members + 1))


def sync_interval_s(settings: Settings, members: int) -> float:
    """The time between routine exchanges of tables, which grows with each doubling beyond 32."""
    return settings.sync_periods * max(1, math.ceil(math.log2(members)) - 4) * settings.period_s


def repair_interval_s(settings: Settings, members: int, theirs: int, age_s: float) -> float:
    """The least time between exchanges with peers that count `theirs` members.

    A small gap is usually news on its way. A wide one means a mass start or a merge, which is
    more than gossip can carry. A young peer has also missed what was on its way when it joined.
    """
    shortest_s = 2 * settings.period_s
    if abs(members - theirs) > 0.03 * members:
        return shortest_s
    return max(shortest_s, min(age_s / 2, sync_interval_s(settings, members) / 6))


def retry_interval_s(settings: Settings, members: int) -> float:
    """The time between tries of a dead member: at most one per period for the whole group."""
    return max(3, members) * settings.period_s


def contacts_interval_s(settings: Settings, members: int, alone_s: float) -> float:
    """The time between readings of the rendezvous: one in four periods for the whole group.

    A lone peer starts eagerly and slows down, because a firewall can leave a thousand alone.
    """
    if members == 1:
        return min(max(settings.period_s, alone_s / 4), 15 * settings.period_s)
    return max(20, 4 * members) * settings.period_s
