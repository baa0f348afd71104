"""What to simulate. A `Spec` reproduces a run exactly."""

import math
from dataclasses import dataclass, fields

SCENARIOS = {
    "calm": "all peers start at once, and nothing goes wrong",
    "staggered": "peers start one by one, over half of the run",
    "throttled": "a few peers at a time, each until its time limit",
    "preempt": "peers die at random, and are replaced",
    "suspend": "peers are stopped and continued at random",
    "seed-killer": "whoever is seed is killed, again and again",
    "mass-kill": "90% of the peers die at once, the seed among them",
    "walltime": "all peers reach their time limit together, and start again",
    "partition": "the hosts split in two, and heal",
    "one-way": "the same, but packets are dropped in one direction only",
    "lossy": "10% of the packets are lost",
    "no-udp": "every datagram is lost",
    "stale-fs": "new files stay invisible for up to 60 s, disks hang, and peers die",
    "mixed-sizes": "peers and calls differ in CPUs, GPUs and memory",
    "locality": "each input lies on three hosts",
    "sick-host": "two thirds of the peers share a host on which every call fails at once",
    "bad-inputs": "a third of the calls raise wherever they run, and one cannot be loaded",
    "tree": "one call submits calls, which submit others, in an unbalanced tree",
    "pipeline": "each call needs the results of two in the stage before",
    "chaos": "a mix of all these, drawn from the seed",
}
DEATHS = ("mixed", "kill", "vanish", "evict")


@dataclass(frozen=True, slots=True)
class Spec:
    """Whatever is None is chosen by the scenario."""

    scenario: str = "calm"
    seed: int = 0
    peers: int | None = None
    calls: int | None = None
    workers: int | None = None  # of each peer
    call_time: float | None = None  # in seconds, like the other times
    spread: float | None = None
    generations: int | None = None
    lifetime: float | None = None
    deaths: str = "mixed"
    time_limit: float | None = None
    throttle: int | None = None
    directory: bool | None = None
    save_time: float | None = None  # calls checkpoint, at this cost for each save

    def __post_init__(self) -> None:
        for name, known in (("scenario", SCENARIOS), ("deaths", DEATHS)):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"--{name} cannot be {value!r}. Choose from {', '.join(known)}.")
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) in (int, float) and field.name != "seed":
                zero_is_fine = field.name == "spread"
                if not (0 < value < math.inf or (zero_is_fine and value == 0)):
                    least = "0 or more" if zero_is_fine else "more than 0"
                    raise ValueError(f"{_option(field.name)} is {value}. Give a number, {least}.")

    def command(self) -> str:
        words = ["swimpool sim", f"--scenario {self.scenario}", f"--seed {self.seed}"]
        for field in fields(self)[2:]:
            value = getattr(self, field.name)
            if type(value) is bool:
                words.append(_option(field.name if value else f"no_{field.name}"))
            elif value != field.default:
                words.append(f"{_option(field.name)} {value}")
        return " ".join(words)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
