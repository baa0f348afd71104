"""A troubled file system does not pass for a deleted run."""

import errno
import os
import shutil
import time

import pytest

from swimpool.capture.sources.dependencies import LaunchFiles
from swimpool.store import identity
from tests.cli.written import Written


def deny(monkeypatch, times, after_s=0.0):
    """The next so many attempts to open the credentials do not find them."""
    denials = iter(range(times))

    def denying(*arguments, **options):
        if next(denials, None) is not None:
            time.sleep(after_s)
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return open(*arguments, **options)

    monkeypatch.setattr(identity, "open", denying, raising=False)


def test_one_slow_denial_is_not_believed(tmp_path, monkeypatch):
    run = Written(tmp_path / "run")
    monkeypatch.setattr(identity, "GONE_AFTER_S", 0.05)
    monkeypatch.setattr(os, "listdir", lambda _: [])
    deny(monkeypatch, 1, after_s=0.1)
    run.directory.files.confirm()


def test_a_file_that_is_still_listed_is_waited_for(tmp_path, monkeypatch):
    run = Written(tmp_path / "run")
    monkeypatch.setattr(identity, "GONE_AFTER_S", 0.0)
    deny(monkeypatch, 3)
    run.directory.files.confirm()
    shutil.rmtree(run.path)
    with pytest.raises(identity.RunGone, match="deleted or moved"):
        run.directory.files.confirm()


def test_a_worker_does_not_make_a_deleted_run_again(tmp_path, monkeypatch):
    def give_up(_):
        raise TimeoutError  # its peer ends it

    monkeypatch.setattr(time, "sleep", give_up)
    files = LaunchFiles(f"{tmp_path}/run/_swimpool/sources/launch/0", str(tmp_path), ())
    with pytest.raises(TimeoutError):
        files.settle(files.arguments)
    assert os.listdir(tmp_path) == []
