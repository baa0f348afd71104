"""The seed's running summary, by which others see how a run stands without reading its ledger."""

import contextlib
import os
import time
from dataclasses import replace

from swimpool.p2p.codec import Codec
from swimpool.p2p.wire import Malformed
from swimpool.stealing.protocol.summary import Summary
from swimpool.store.directory import RunDirectory
from swimpool.store.records import frame, read_record
from swimpool.store.writes import Write

_CODEC: Codec[Summary] = Codec(Summary)


def write_summary(directory: RunDirectory, summary: Summary) -> None:
    data = frame([_CODEC.encode(replace(summary, unix_s=time.time()))])
    with contextlib.suppress(OSError):  # the next one may fare better
        Write(_path(directory, summary.term), [data], 0, lambda: None).finish(sync=False)


def read_summary(directory: RunDirectory, term: int) -> Summary | None:
    with contextlib.suppress(OSError, Malformed), open(_path(directory, term), "rb") as file:
        if record := read_record(file, 0):
            return _CODEC.decode(record.payload)
    return None


def _path(directory: RunDirectory, term: int) -> str:
    return os.path.join(directory.summaries, str(term))
