"""Syncs that overlap."""

import os
import threading

import pytest
import trio

from swimpool.peer.disk import Disk
from swimpool.stealing.claims import Claim
from swimpool.stealing.protocol.effects import Append, ClaimTerm
from swimpool.stealing.protocol.events import TermRead
from swimpool.store.background import in_background
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files, RunDirectoryError
from tests.farm import wait_for
from tests.stealing.harness import LAUNCH, ME


def test_with_no_thread_to_be_had_the_task_runs_when_it_is_waited_for(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    in_background(lambda: done.append(1))()
    assert done == [1]


def test_the_waiter_gets_the_error():
    with pytest.raises(ZeroDivisionError):
        in_background(lambda: 1 / 0)()


def test_a_file_does_not_appear_if_what_must_come_first_fails(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Files(print).create_once(str(tmp_path / "claim"), b"data", first=lambda: 1 / 0)
    assert os.listdir(tmp_path) == []


def test_a_new_runs_two_files_are_synced_side_by_side(tmp_path, monkeypatch):
    both = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(os, "fsync", lambda _: both.wait())
    directory = RunDirectory(str(tmp_path / "run"))
    assert directory.prepare() == directory.prepare()


def test_after_a_sync_has_failed_for_good_none_is_reported(tmp_path, monkeypatch):
    def fsync(_):
        if not errors:
            raise RunDirectoryError("the run is gone")

    directory, events, errors = RunDirectory(str(tmp_path / "run")), [], []
    directory.prepare()
    disk = Disk(directory, ME, LAUNCH, events.append, errors.append)
    disk.carry_out(ClaimTerm(Claim(1, ME, LAUNCH)))
    wait_for(lambda: events)
    monkeypatch.setattr(os, "fsync", fsync)
    disk.carry_out(Append(1, ()))
    wait_for(lambda: errors)
    disk.carry_out(Append(1, ()))
    trio.run(disk.close)
    assert [type(event) for event in events] == [TermRead]
