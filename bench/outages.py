"""What each system does, at its defaults, when its script is killed or a node is stopped."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
from systems import NAMES, start_script

from tests.clusters.scratch import scratch_farm
from tests.farm import Farm, wait_for

CALLS, CALL_S = 16, 0.5
PATIENCE_S = 90

SCRIPT = f"""
sys.path.append({str(Path(__file__).parent)!r})
from systems import started, wake_workers

def f(x, log=os.path.abspath("calls.log")):
    with open(log, "a") as file:
        file.write(f"{{os.getpid()}} 0 {{x}}\\n")
    time.sleep({CALL_S})
    return x

if __name__ == "__main__":
    with started(sys.argv[1], nodes=True) as system:
        wake_workers(system)
        note(os.getpid(), "script")
        print("the answer is", sum(system.map(f, {CALLS}, 1)), flush=True)
"""


def kill_script(farm: Farm, script: int) -> None:
    os.kill(script, signal.SIGKILL)


def stop_node(farm: Farm, script: int) -> None:
    """A worker that is in a call, and the processes that serve only it."""
    for note in reversed(farm.notes()):
        line = [worker := psutil.Process(note.element), *worker.parents()]
        top = next(process for process in line if process.ppid() in (script, os.getpid()))
        if len(farm.elements) == 1 or top.ppid() != script:  # of several, not the seed
            for process in (top, *top.children(recursive=True)):
                process.suspend()
            return


def outcome(system: str, fault: Callable[[Farm, int], None]) -> str:
    with scratch_farm() as farm:
        copies = start_script(farm, farm.write(SCRIPT), system)
        farm.wait_for_notes(CALLS // 2)
        time.sleep(CALL_S / 2)
        fault(farm, int(farm.notes("script")[0].what))
        began, answer = time.time(), f"the answer is {sum(range(CALLS))}\n"

        def verdict() -> str | None:
            alive, seconds = any(copy.alive for copy in copies), time.time() - began
            if any(answer in copy.out for copy in copies):
                again = len(farm.notes()) - CALLS
                return f"right answer {seconds:.1f} s later; calls run again: {again}"
            if not alive:
                return "the run is lost"
            return f"no answer after {PATIENCE_S} s" if seconds > PATIENCE_S else None

        return str(wait_for(verdict))


def main(systems: Sequence[str]) -> None:
    for title, fault in (("the script is killed", kill_script), ("a node is stopped", stop_node)):
        print(f"\n{title}, halfway through {CALLS} calls of {CALL_S} s", flush=True)
        with ThreadPoolExecutor() as threads:
            outcomes = {}
            for system in reversed([each for each in systems if each != "private"]):
                outcomes[system] = future = threads.submit(outcome, system, fault)
                wait([future], timeout=20)  # by then it only waits, and the next may begin
        for system, future in reversed(outcomes.items()):
            print(f"  {NAMES[system]:58} {future.result()}")
