"""How long the commands take on a real run of a million calls, from process start to exit.

`status` is timed while the run is live, after every peer has died, and after it has finished.
"""

import argparse
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from swimpool.views.status import TAKEOVER_S

TARGET_S = 1.0
PATIENCE_S = 600.0
SWIMPOOL = Path(sys.executable).with_name("swimpool")
SCRIPT = """
import os, sys, time, swimpool

def square(x):
    return x * x

with swimpool.Pool(1, bind="127.0.0.1") as pool:
    print(sum(pool.map(square, range(int(sys.argv[1])))))
    while not os.path.exists("finish"):
        time.sleep(0.1)
"""


def timed(folder: Path, *words: str) -> tuple[float, int, str]:
    began = time.perf_counter()
    done = subprocess.run([SWIMPOOL, *words, "run"], cwd=folder, capture_output=True, text=True)
    return time.perf_counter() - began, done.returncode, done.stdout


def time_status(folder: Path, state: str, calls: int, repeats: int) -> float:
    """Returns the slowest."""
    times = []
    for _ in range(repeats):
        seconds, _, shown = timed(folder, "status")
        assert shown.startswith(state) and f"{calls:,} done" in shown, shown
        times.append(seconds)
    print(f"{'status, ' + state:22}{statistics.median(times):.2f} s, at most {max(times):.2f} s")
    return max(times)


def start(folder: Path, calls: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "sweep.py", str(calls)],
        cwd=folder,
        env={**os.environ, "SWIMPOOL_RUN": "run"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def measure(folder: Path, calls: int, repeats: int) -> float:
    (folder / "sweep.py").write_text(SCRIPT)
    peer, deadline = start(folder, calls), time.monotonic() + PATIENCE_S
    try:
        while json.loads(timed(folder, "status", "--json")[2] or "{}").get("done") != calls:
            assert peer.poll() is None and time.monotonic() < deadline, "the calls did not finish"
        slowest = [time_status(folder, "running", calls, repeats)]
    finally:
        os.killpg(peer.pid, signal.SIGKILL)
        peer.wait()
    time.sleep(TAKEOVER_S)  # until then, `status` waits for an heir
    slowest.append(time_status(folder, "incomplete", calls, repeats))
    (folder / "finish").touch()
    assert start(folder, calls).wait() == 0
    slowest.append(time_status(folder, "finished", calls, repeats))
    for command, lines in (("results --csv", calls + 1), ("results --jsonl", calls), ("report", 1)):
        seconds, status, shown = timed(folder, *command.split())
        assert status == 0 and shown.count("\n") >= lines
        print(f"{command:22}{seconds:.2f} s")
    return max(slowest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs, {arguments.calls:,} calls")
    with tempfile.TemporaryDirectory() as folder:
        slowest_s = measure(Path(folder), arguments.calls, arguments.repeats)
    if slowest_s > TARGET_S:
        sys.exit(f"status took {slowest_s:.2f} s, and its target is {TARGET_S:g} s")


if __name__ == "__main__":
    main()
