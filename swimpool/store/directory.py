"""The run directory: its layout, its format version, and who may use it."""

import errno
import os
import re
import stat
from collections.abc import Callable

from swimpool.process import say
from swimpool.store.files import Files, RunDirectoryError, names_in
from swimpool.store.identity import Identity

FORMAT = 1
SECRET_BYTES = 32
MAX_SHARED_BYTES = 256  # that are read of the format and of the credentials
OURS = "_swimpool"
RESERVED_NAMES = (OURS, "logs", "stdout")  # every other name at the top is the user's


class RunDirectory:
    def __init__(self, path: str, files: Files | None = None) -> None:
        self.path = path
        self.files = files or Files(say)
        self.stdout = os.path.join(path, "stdout")
        self.logs = os.path.join(path, "logs")
        self.peers = self.inner("peers")
        self.terms = self.inner("terms")
        self.spills = self.inner("spills")
        self.summaries = self.inner("summaries")
        self.sources = self.inner("sources")
        self.calls = self.inner("calls")
        self.call_logs = self.inner("calllogs")
        self.bodies = self.inner("bodies")
        self.kept = self.inner("kept")

    def inner(self, *names: str) -> str:
        return os.path.join(self.path, OURS, *names)

    def outputs(self, term: int) -> str:
        return self.inner("outputs", str(term))

    def prepare(self) -> bytes:
        """Makes whatever is missing, binds itself to the run, and returns the run's secret."""
        files = self.files
        files.make_folder(self.path)
        self._check_owner(self.path)
        files.make_folder(self.inner())
        self._check_owner(self.inner())
        secret = self._shared("credentials", os.urandom(SECRET_BYTES), self._lay_out)
        if len(secret) != SECRET_BYTES:
            raise RunDirectoryError(
                f"{self.inner('credentials')} is damaged. Delete it while no peer is running; "
                "the next peer makes a new one, and no result is lost."
            )
        self.bind(secret)
        return secret

    def bind(self, secret: bytes) -> None:
        """From now on `files` writes only while this is the run that has that secret."""
        plain = Files(self.files.say, persistent=True)
        self.files.confirm = Identity(self.path, self.inner("credentials"), secret, plain).confirm

    def check(self) -> None:
        """Raises unless this is a run that is safe to read. It changes nothing."""
        try:
            os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            raise RunDirectoryError(
                f"there is no run at {self.path}. Name the run directory that `swimpool launch` "
                "or the first seed printed."
            ) from None
        except PermissionError:
            raise RunDirectoryError(f"you may not open {self.path}. Is it your run?") from None
        try:
            os.stat(self.inner())
        except PermissionError:
            pass  # the owner is the better explanation
        except (FileNotFoundError, NotADirectoryError):
            raise RunDirectoryError(
                f"{self.path} is not a run directory: it holds no {OURS} folder. Name the one "
                "that `swimpool launch` or the first seed printed."
            ) from None
        self._check_owner(self.path, reading=True)
        self._check_owner(self.inner(), reading=True)
        self._check_format(self.files.read(self.inner("format"), MAX_SHARED_BYTES))

    def _lay_out(self) -> None:
        self._check_format(self._shared("format", f"swimpool run, format {FORMAT}\n".encode()))
        for folder in (self.peers, self.terms, self.spills, self.summaries, self.inner("outputs")):
            self.files.make_folder(folder)

    def _shared(self, name: str, proposal: bytes, first: Callable[[], None] | None = None) -> bytes:
        """The content of a file that the first peer to arrive decides."""
        path = self.inner(name)
        # Looking a name up before it exists would hide it for a minute; listing does not.
        if name not in names_in(self.inner()):
            self.files.create_once(path, proposal, first)
        elif first:
            first()
        return self.files.read(path, MAX_SHARED_BYTES)

    def _check_format(self, text: bytes) -> None:
        found = re.fullmatch(rb"swimpool run, format (\d+)\n", text)
        if not found:
            raise RunDirectoryError(
                f"{self.inner('format')} does not name a format, so the run was left untouched. "
                f"If this swimpool wrote the run, make the file say: swimpool run, format {FORMAT}"
            )
        if int(found[1]) != FORMAT:
            raise RunDirectoryError(
                f"{self.path} has format {int(found[1])}, and this swimpool reads format {FORMAT}, "
                "so it was left untouched. Upgrade swimpool, or choose another run directory."
            )

    def _check_owner(self, path: str, *, reading: bool = False) -> None:
        """Whoever can write the directory can make every peer and every reader run their code."""
        info = self.files.patiently("examine", path, lambda: os.stat(path))
        if not self.files.patiently("examine", path, lambda: is_ours(path, info.st_uid)):
            advice = (
                "Reading a run can execute what it holds, so ask its owner for an export."
                if reading
                else "Set SWIMPOOL_RUN to a folder of your own."
            )
            raise RunDirectoryError(f"{path} belongs to another user (uid {info.st_uid}). {advice}")
        if info.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise RunDirectoryError(
                f"others can write to {path}, so they could run code as you. Use a new folder, "
                "or close this one with chmod 700."
            )


def is_ours(folder: str, owner: int) -> bool:
    """Whether the folder's owner is this user, as its file system sees it.

    A server may give every new file an owner of its own choice, as an EFS access point does. A
    file that is made in the folder, and has no name or loses it at once, shows which.
    """
    if owner == os.geteuid():
        return True
    import tempfile

    try:
        with tempfile.TemporaryFile(prefix=".draft-", dir=folder) as probe:
            return os.fstat(probe.fileno()).st_uid == owner
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return False
        raise
