"""A real Jupyter kernel, driven as a notebook drives it."""

import ast
import contextlib
import os
import queue
import textwrap
from dataclasses import dataclass, field

import psutil
from jupyter_client import KernelManager

from tests.farm import wait_for

PRELUDE = "import os, sys, time\nimport swimpool\nfrom probe import *\n"


@dataclass
class Cell:
    text: str = ""  # all that it has printed
    result: dict = field(default_factory=dict)  # by MIME type
    displays: list = field(default_factory=list)  # every state of its displays
    error: str = ""
    is_done: bool = False

    @property
    def value(self):
        assert not self.error
        return ast.literal_eval(self.result["text/plain"])


class Kernel:
    def __init__(self, folder):
        self._folder = folder
        self._manager = KernelManager(connection_file=str(folder / "kernel.json"), ip="127.0.0.1")
        self._cells = {}
        self._cell_of_display = {}
        self._environment = {**os.environ, "IPYTHONDIR": str(folder / ".ipython")}
        self._environment.pop("PYTEST_CURRENT_TEST", None)  # or the kernel would not capture fd 2
        self._manager.start_kernel(cwd=folder, env=self._environment)
        self._client = self._manager.client()
        self._client.start_channels()
        self._begin()

    def start(self, code):
        cell = Cell()
        self._cells[self._client.execute(textwrap.dedent(code))] = cell
        return cell

    def wait(self, condition, what=None):
        def holds():
            self._read()
            return condition()

        return wait_for(holds, what)

    def finish(self, cell):
        self.wait(lambda: cell.is_done, "a cell to end")
        return cell

    def run(self, code):
        cell = self.finish(self.start(code))
        assert not cell.error
        return cell

    def value(self, code):
        return self.run(code).value

    def interrupt(self, cell):
        self._manager.interrupt_kernel()
        assert self.finish(cell).error.startswith("KeyboardInterrupt")
        return cell

    def restart(self, *, now=False):
        """As Jupyter's button does: an interrupt, then a request to exit. Or else by SIGKILL."""
        self._manager.restart_kernel(now=now)
        self._begin()

    def close(self):
        self._read()
        print(*(cell.text + cell.error for cell in self._cells.values()), sep="")  # on failure
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)

    def _begin(self):
        self._client.wait_for_ready(90)
        self.run(PRELUDE)

    def _read(self):
        with contextlib.suppress(queue.Empty):
            while True:
                self._take(self._client.get_iopub_msg(timeout=0))

    def _take(self, message):
        cell = self._cells.get(message["parent_header"].get("msg_id"), Cell())
        content = message["content"]
        match message["msg_type"]:
            case "stream":
                cell.text += content["text"]
            case "execute_result":
                cell.result = content["data"]
            case "display_data" | "update_display_data":
                name = content["transient"].get("display_id")
                self._cell_of_display.setdefault(name, cell).displays.append(content["data"])
            case "error":
                cell.error = f"{content['ename']}: {content['evalue']}"
            case "status":
                cell.is_done |= content["execution_state"] == "idle"


def processes_of(folder):
    """All that a test has started with this folder's mark, wherever they have gone since."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_FOLDER") == str(folder) and process.pid != os.getpid():
                found.append(process)
    return found
