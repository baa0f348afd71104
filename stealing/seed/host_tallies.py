"""How a function's calls have fared on each host. Only `HostHealth` changes these."""

import math
from dataclasses import dataclass, field

from swimpool.p2p.wire import PeerId
from swimpool.stealing.protocol.messages import Paused
from swimpool.stealing.settings import HEALTH


@dataclass(slots=True)
class HostTally:
    name: str
    returned: int = 0  # first attempts only: a repeat may succeed just because it is one
    failed: int = 0
    score: int = 0  # `returned`, less the weighted failures of its peers that were not paused
    failing: bool = False  # its latest call failed
    blame: int = 0  # up for a failure that succeeds elsewhere; down for any other, or a success
    suspect: bool = False
    set_aside: bool = False
    others_score: int = 0  # the other hosts' score when it became suspect or was set aside
    paused: dict[PeerId, Paused] = field(default_factory=dict)
    resuming: set[PeerId] = field(default_factory=set)  # those of them that were told to resume
    on_trial: bool = False
    trials: int = 0  # that have failed since it was sound
    trial_at: float = -math.inf

    @property
    def sound(self) -> bool:
        return not self.suspect and not self.set_aside

    @property
    def does_well(self) -> bool:
        """Whether it is sound and has few failures, so that other hosts can be judged by it."""
        return self.sound and self.failed <= HEALTH.failure_weight * (self.returned + 1)

    def has_paused(self, peer: PeerId) -> bool:
        return peer in self.paused and peer not in self.resuming


@dataclass(slots=True)
class FunctionTally:
    name: str
    hosts: dict[str, HostTally] = field(default_factory=dict)
    score: int = 0  # of all hosts
    prompt_trials: int = HEALTH.prompt_trials  # more, once a sound host has needed more
    stranded_since: float = math.inf  # only hosts that are set aside could run its calls

    def host(self, name: str) -> HostTally:
        return self.hosts.get(name) or self.hosts.setdefault(name, HostTally(name))

    def lead(self, host: HostTally) -> int:
        """How well the other hosts have done since this one came under suspicion."""
        return self.score - host.score - host.others_score
