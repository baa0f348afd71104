"""Follows a run's stdout across takeovers, showing what a replay repeats only once."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from typing import BinaryIO, Self

from swimpool.stealing.claims import End, Ending
from swimpool.store.directory import RunDirectory
from swimpool.store.outputs import newest_output_term

READ_BYTES = 1 << 20


class StdoutFollower:
    def __init__(self, directory: RunDirectory, after: int, show: Callable[[bytes], None]) -> None:
        """Scripts that began in term `after` or before it are passed over."""
        self._directory = directory
        self._show = show
        self._term = after
        self._source: BinaryIO | None = None
        self._shown = tempfile.SpooledTemporaryFile(READ_BYTES)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shown.close()
        if self._source:
            self._source.close()

    def poll(self, end: End | None = None, *, after: int = 0) -> None:
        """Shows what is new. Given the run's end, that is all the rest.

        Until then, it also passes over scripts that began in term `after` or before it.
        """
        if end is None:
            if (newest := self._newest()) > self._term:
                with contextlib.suppress(OSError):
                    self._open(newest, self._copy_of(newest))
            if self._term <= after:
                return
        else:  # even if it is open already: only opening it again gets past NFS's cache
            published = [self._directory.stdout] * (end.how is Ending.FINISHED)
            self._open(end.output_term, self._copy_of(end.output_term), *published)
        while self._source and (data := self._source.read(READ_BYTES)):
            self._pass_on(self._source, data)
        if end and self._source and self._shown.read(1):
            self._start_over(self._source)
            self.poll(end)

    def _newest(self) -> int:
        return newest_output_term(self._directory)

    def _copy_of(self, term: int) -> str:
        return os.path.join(self._directory.outputs(term), "stdout")

    def _open(self, term: int, *paths: str) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                source = open(path, "rb", buffering=0)  # noqa: SIM115
                if self._source:
                    self._source.close()
                self._source, self._term = source, term
                self._shown.seek(0)
                return

    def _pass_on(self, source: BinaryIO, data: bytes) -> None:
        repeated = self._shown.read(len(data))
        if not data.startswith(repeated):
            self._start_over(source)
        elif news := data[len(repeated) :]:
            self._shown.write(news)
            self._show(news)

    def _start_over(self, source: BinaryIO) -> None:
        self._directory.files.say(
            "the new seed's output differs from what was shown so far. All of it follows."
        )
        source.seek(0)
        self._shown.seek(0)
        self._shown.truncate()
