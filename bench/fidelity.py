"""Plays one churn schedule in the simulator and with real peers, and compares the makespans.

Both get the same call times. A makespan runs from the first element's start to the run's end.
"""

import os
import signal
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from swimpool.sims.cluster.world import World
from swimpool.sims.scenarios.batch_scheduler import Action, play
from swimpool.sims.workload import Workload
from tests.clusters.scratch import scratch_farm
from tests.farm import wait_for

PEERS = 16
TOLERANCE = 0.15
WORKLOAD = Workload(calls=420, call_s=1.0, spread=0.3)
HOST = "localhost"  # the real peers share one, too
SCHEDULE = [
    *(Action(0.5 * number, "start", number, HOST) for number in range(PEERS)),
    Action(11, "kill", 5),
    Action(11, "kill", 6),
    Action(13, "evict", 7),
    Action(14, "start", 16, HOST),
    Action(15, "kill", 0),  # the seed
    Action(17, "stop", 8),
    Action(17, "stop", 9),
    Action(19, "start", 17, HOST),
    Action(22, "evict", 1),  # its first heir
    Action(24, "kill", 10),
    Action(25, "start", 18, HOST),
    Action(28, "continue", 8),
    Action(30, "kill", 11),
]
SIGNALS = {
    "kill": signal.SIGKILL,
    "evict": signal.SIGTERM,
    "stop": signal.SIGSTOP,
    "continue": signal.SIGCONT,
}
SCRIPT = """
def f(seconds):
    note(seconds)
    time.sleep(seconds)

with swimpool.Pool() as pool:
    print(len(list(pool.map(f, {seconds}))))
"""


def simulated(world: World) -> tuple[float, int]:
    """The makespan, and how many calls were begun."""
    play(world, SCHEDULE)
    world.finish()
    return world.now, len(world.trace.executions)


def real(seconds: list[float]) -> tuple[float, int]:
    with scratch_farm() as farm:
        farm.write(SCRIPT.format(seconds=seconds))
        peers, began = {}, time.monotonic()
        for action in SCHEDULE:
            time.sleep(max(0, began + action.at_s - time.monotonic()))
            if action.verb == "start":
                peers[action.element] = farm.start()
            else:
                peers[action.element].signal(SIGNALS[action.verb])
        output = farm.run / "stdout"
        wait_for(output.exists, "the run to finish")
        assert output.read_text() == f"{len(seconds)}\n"
        return time.monotonic() - began, len(farm.notes())


def main() -> None:
    os.environ["SWIMPOOL_BIND"] = "127.0.0.1"
    world = World(WORKLOAD)
    print(f"{WORKLOAD.calls} calls of about {WORKLOAD.call_s:g} s on {PEERS} peers, with churn")
    simulated_s, begun = simulated(world)
    print(f"simulated {simulated_s:5.1f} s, {begun} calls begun", flush=True)
    real_s, begun = real(world.program.seconds)
    print(f"real      {real_s:5.1f} s, {begun} calls begun")
    ratio = simulated_s / real_s
    verdict = "within" if abs(ratio - 1) <= TOLERANCE else "NOT within"
    print(f"simulated / real = {ratio:.3f}, {verdict} {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
