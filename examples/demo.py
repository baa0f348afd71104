"""Runs sweep.py on four peers, kills the seed midway, and checks the answer all the same."""

import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SWEEP = [sys.executable, str(Path(__file__).with_name("sweep.py"))]
LINES_BEFORE_THE_KILL = 5


def tell(text: str) -> None:
    print(f"demo: {text}", file=sys.stderr, flush=True)


def run_with_a_death(run: Path) -> str:
    """Starts the peers as the elements of an array would start: the same command, four times."""
    settings = {
        "SWIMPOOL_RUN": str(run),
        "SWIMPOOL_MAX_WORKERS": "1",
        "SWIMPOOL_BIND": "127.0.0.1",
    }
    peers = [
        subprocess.Popen(SWEEP, env=os.environ | settings, stdout=subprocess.PIPE, process_group=0)
        for _ in range(4)
    ]
    try:
        [printing, *_], _, _ = select.select([peer.stdout for peer in peers], [], [])
        [seed] = [peer for peer in peers if peer.stdout is printing]  # no other peer prints
        for _ in range(LINES_BEFORE_THE_KILL):
            printing.readline()
        tell(f"the seed has printed {LINES_BEFORE_THE_KILL} lines. Killing it with SIGKILL.")
        os.killpg(seed.pid, signal.SIGKILL)
        for peer in peers:
            peer.communicate()
    finally:
        for peer in peers:
            peer.terminate()
    return (run / "stdout").read_text()


tell("starting sweep.py on four peers")
with tempfile.TemporaryDirectory() as folder:
    output = run_with_a_death(Path(folder, "run"))
print(output, end="", flush=True)

tell("that was the run's output. Checking it against an undisturbed run...")
alone = os.environ | {"SWIMPOOL_RUN": ""}
if output != subprocess.run(SWEEP, env=alone, stdout=subprocess.PIPE, text=True).stdout:
    sys.exit("demo: the outputs differ")
tell("the two are identical.")
