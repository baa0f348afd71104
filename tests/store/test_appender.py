"""Appending records, on a disk that may fail."""

import errno
import os
import sys
from random import Random

import pytest

from swimpool.store import records
from swimpool.store.appender import Appender
from swimpool.store.files import Files
from swimpool.store.record_types import decode
from swimpool.store.records import frame, scan
from swimpool.store.writes import STEP_BYTES
from tests.stealing.parts import job, result

LARGE = Random(0).randbytes(2 * STEP_BYTES + 1)
RESULTS = [result(job("a"), call, call + 1, body) for call, body in enumerate([LARGE, b"", LARGE])]


def stored(path):
    with open(path, "rb") as file:
        return [decode(record) for record in scan(file)]


def test_what_a_failed_sync_lost_is_written_again_behind_later_records(tmp_path, monkeypatch):
    path, said = tmp_path / "term", []
    descriptors = len(os.listdir("/proc/self/fd"))
    appender = Appender(Files(said.append), str(path))
    sync_first = appender.begin(RESULTS[:2])
    size = path.stat().st_size
    sync_second = appender.begin(RESULTS[2:])

    def lose_the_data(fd):
        monkeypatch.undo()
        os.pwrite(fd, bytes(size), 0)
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", lose_the_data)
    sync_first()
    sync_second()
    assert stored(path) == RESULTS
    assert "quota" in said[0]
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.fixture
def uncached_checksum():
    records._fast_crc32.cache_clear()
    yield
    records._fast_crc32.cache_clear()


def test_records_are_the_same_without_zlib_ng(monkeypatch, uncached_checksum):
    fast = frame([LARGE])
    records._fast_crc32.cache_clear()
    monkeypatch.setitem(sys.modules, "zlib_ng", None)
    assert frame([LARGE]) == fast
