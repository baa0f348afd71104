"""What differs for a script between directory and network runs, mainly where output goes."""

import contextlib
import io
import os
import sys
from pathlib import Path
from typing import TypeAlias

from swimpool import notices, process
from swimpool.capture import start
from swimpool.discovery.array_request import launch_options
from swimpool.discovery.meeting import network_name
from swimpool.discovery.schedulers import detect
from swimpool.script.notebook import is_interactive
from swimpool.script.outputs import flush_open_files
from swimpool.settings import LAUNCH_FOLDER_VARIABLE, network_secret, run_name
from swimpool.stealing.claims import Claim, Ending, Launch
from swimpool.store import fresh, resuming, submissions
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.manifest import write_manifest
from swimpool.store.moving import Obstructed, merge
from swimpool.store.outputs import Staging
from swimpool.store.publishing import staging_of
from swimpool.store.terms import Terms


class DirectoryMode:
    def __init__(self, path: str) -> None:
        self.directory = RunDirectory(path)
        # The peer copies stdout from this pipe. We keep its reading end open too, so that the
        # peer's exit breaks no `print`.
        self._printed, self._printing = os.pipe()
        self._real_stdout: int | None = None
        self._terms = Terms(self.directory)
        self.peer_fds: tuple[int, ...] = (self._printed,)
        self.fds: tuple[int, ...] = (self._printed, self._printing)  # that a restart must keep

    def prepare(self) -> bytes:
        return self.directory.prepare()

    def abandon(self) -> None:
        os.close(self._printed)
        os.close(self._printing)

    def begin(self, term: int, first_of_launch: bool) -> None:
        self._term = term
        claim = self._terms.read(term)
        self.directory.files.confirm()
        if claim is None:
            raise OSError(f"{self._terms.path(term)} is damaged. Start the script again.")
        self._staging = Staging(self.directory, term, claim.seed.id)
        _note_invocation(self.directory, claim.launch, greet=first_of_launch)

    def copy_stdout(self) -> None:
        process.flush_streams()
        with contextlib.suppress(OSError):  # it may have no stdout
            self._real_stdout = os.dup(1)
            os.dup2(self._printing, 1)
        os.close(self._printing)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # so that the copy can be followed

    def launch_records(self, run: str) -> RunDirectory:
        return self.directory

    def fresh_requests(self, launch: str) -> set[str]:
        return fresh.requests(self.directory, launch)

    def last_finish(self, before: int) -> int:
        """The last term in which the run finished, or 0."""
        claim = self._last_finish(before)
        return claim.term if claim else 0

    def output(self, name: str) -> Path:
        return _private_path(self.directory.files, self._staging.files, name)

    def stop_copying(self) -> None:
        if self._real_stdout is not None:
            os.dup2(self._real_stdout, 1)

    def before_finish(self) -> None:
        """Raises OSError if the output is not whole."""
        flush_open_files(self._staging.files)
        claim = self._last_finish(self._term)
        earlier = staging_of(self.directory, claim) if claim else None
        for warning in write_manifest(self.directory, self._staging, earlier):
            notices.warn(warning)

    def after_end(self, finished: bool) -> None:
        submissions.cancel_pending(self.directory)

    def _last_finish(self, before: int) -> Claim | None:
        claims = filter(None, map(self._terms.read, range(before - 1, 0, -1)))
        return next((c for c in claims if c.end and c.end.how is Ending.FINISHED), None)


class NetworkMode:
    """Outputs are published in the working directory of the seed that finishes the run."""

    def __init__(self) -> None:
        self._files = Files(process.say)
        self._top = os.getcwd()
        self._launch_folder = os.environ.get(LAUNCH_FOLDER_VARIABLE)
        self._folder = os.path.join(self._top, f".swimpool-output-{os.urandom(4).hex()}")
        self.peer_fds: tuple[int, ...] = ()
        self.fds: tuple[int, ...] = ()
        self.directory = None

    def prepare(self) -> bytes:
        return network_secret().encode()

    def abandon(self) -> None:
        pass

    def begin(self, term: int, first_of_launch: bool) -> None:
        """Exits if the run has ended: a late element finds no peer, and would begin it again."""
        folder = self._launch_folder
        if first_of_launch and folder and submissions.has_ended(RunDirectory(folder)):
            process.say("the run has ended")
            os._exit(0)

    def copy_stdout(self) -> None:
        pass

    def launch_records(self, run: str) -> RunDirectory:
        """A folder for the logs and the records of `pool.launch`."""
        self._launch_folder = self._launch_folder or run_name(self._top, run, "joined", [run])
        directory = RunDirectory(self._launch_folder)
        directory.prepare()
        return directory

    def fresh_requests(self, launch: str) -> set[str]:
        return set()  # no results outlast a launch

    def last_finish(self, before: int) -> int:
        return 0

    def output(self, name: str) -> Path:
        return _private_path(self._files, self._folder, name)

    def stop_copying(self) -> None:
        pass

    def before_finish(self) -> None:
        flush_open_files(self._folder)

    def after_end(self, finished: bool) -> None:
        if finished:
            try:
                self._files.patiently("move", self._folder, lambda: merge(self._folder, self._top))
            except Obstructed as error:
                process.say(f"{error} Then move the rest of the output out of {self._folder}.")
                self.after_end(finished=False)
                os._exit(1)
            with contextlib.suppress(OSError):
                os.rmdir(self._folder)
        if self._launch_folder:
            submissions.cancel_pending(RunDirectory(self._launch_folder))


Mode: TypeAlias = DirectoryMode | NetworkMode


def mode_of(run: str) -> Mode:
    return NetworkMode() if network_name(run) else DirectoryMode(run)


def _note_invocation(directory: RunDirectory, launch: Launch, *, greet: bool) -> None:
    """Notes how this script was started, unless its launch has a note."""
    is_typed = sys.argv[:1] in ([""], ["-"]) or "ipykernel" in sys.modules or is_interactive()
    words = () if is_typed else (sys.executable, *sys.orig_argv[1:])
    element = detect(os.environ)
    options = launch_options(element, os.environ) if element and element.launch else resuming.HERE
    with contextlib.suppress(OSError):  # the working directory may be gone
        resuming.note(directory, launch.id, os.path.abspath(start.folder()), words, options)
    if greet:
        line = resuming.command(directory, launch, for_log=True)
        how = f"this resumes it: {line}" if line else "run the same code again with that run"
        process.say(f"the run is in {directory.path}. If every peer dies, {how}")


def _private_path(files: Files, folder: str, name: str) -> Path:
    path = Path(folder, name)
    if not os.path.isdir(path.parent):  # making it lists it, and it may hold many files
        files.make_folder(str(path.parent))
    return path
