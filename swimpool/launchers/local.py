"""Peers on this machine, standing in for the elements of an array."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from swimpool import process
from swimpool.discovery.allowance import worker_count
from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.schedulers import detect
from swimpool.script.settings import LABEL_VARIABLE, LAUNCH_VARIABLE


class LocalArray:
    """Each element is a process group, as under a scheduler. They share this machine's CPUs."""

    def __init__(
        self, directory: RunDirectory, launch: str, count: int, command: Sequence[str]
    ) -> None:
        share = max(1, worker_count(detect(os.environ))[0] // count)
        environment = {
            "SWIMPOOL_BIND": "127.0.0.1",
            "SWIMPOOL_MAX_WORKERS": str(share),
            **os.environ,
            "SWIMPOOL_RUN": directory.path,
            LAUNCH_VARIABLE: launch,
        }
        directory.files.make_folder(directory.logs)
        self.elements: dict[str, subprocess.Popen[bytes]] = {}
        for label in map(str, range(1, count + 1)):
            with open(os.path.join(directory.logs, f"{launch}-{label}.out"), "wb") as log:
                self.elements[label] = subprocess.Popen(
                    [sys.executable, *["--"] * command[0].startswith("-"), *command],
                    env={**environment, LABEL_VARIABLE: label},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    process_group=0,
                    preexec_fn=lambda: process.die_with_parent(signal.SIGTERM),
                )

    @property
    def running(self) -> bool:
        return None in [element.poll() for element in self.elements.values()]

    def signal(self, number: int) -> None:
        for element in self.elements.values():
            if element.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(element.pid, number)
