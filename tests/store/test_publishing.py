"""What publishing does with the files that it finds, and with other publishers."""

import errno
import itertools
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from swimpool.stealing.claims import Ending
from swimpool.store import publishing
from swimpool.store.identity import RunGone
from swimpool.store.manifest import MANIFEST, write_manifest
from swimpool.store.moving import Obstructed
from swimpool.store.outputs import Staging
from tests.cli.asking import ask, ask_json
from tests.cli.written import Written, member


def put(top, files):
    for name, text in files.items():
        Path(top, name).parent.mkdir(0o700, parents=True, exist_ok=True)
        Path(top, name).write_text(text)


def content(top):
    """The files in a run directory that are not swimpool's own."""
    names = (path.relative_to(top) for path in top.rglob("*") if path.is_file())
    return {str(name): (top / name).read_text() for name in names if name.parts[0] != "_swimpool"}


class Launches(Written):
    staging = None

    def end_script(self, files, *, manifest=True):
        """All that precedes publishing. The first release had no manifest, and one folder."""
        self.lead(seed := replace(member(1), id=os.urandom(8)))
        earlier, self.staging = self.staging, Staging(self.directory, self.claim.term, seed.id)
        put(self.staging.printed, {"stdout": "out"})
        put(self.staging.files if manifest else self.staging.printed, files)
        warnings = write_manifest(self.directory, self.staging, earlier) if manifest else []
        self.end(Ending.FINISHED)
        return warnings

    def publish(self):
        publishing.publish(self.directory, self.terms.latest())

    def finish(self, files, **options):
        warnings = self.end_script(files, **options)
        self.publish()
        return warnings


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("swimpool.views.status.HUSH_S", 0.0)
    return Launches(tmp_path / "run")


def test_only_the_earlier_launchs_untouched_files_are_moved_aside(run):
    put(run.path, {"tables/mine": "mine"})
    (run.path / "empty").mkdir()
    old = dict.fromkeys(["tables/a", "empty/b", "plots/x/c", "notes/d", "edited", "same"], "old")
    assert run.finish(old) == []
    put(run.path, {"edited": "by the user", "notes/mine": "mine"})
    moved, kept = run.finish({"same": "new"})
    assert content(run.path) == {
        "tables/mine": "mine",
        "notes/mine": "mine",
        "edited": "by the user",
        "same": "new",
        "stdout": "out",
    }
    assert ((run.path / "empty").is_dir(), (run.path / "plots").exists()) == (True, False)
    aside = Path(run.staging.published, "earlier")
    assert content(aside) == dict.fromkeys(["tables/a", "empty/b", "plots/x/c", "notes/d"], "old")
    assert "empty/b, notes/d, plots/x/c and 1 more" in moved
    assert str(aside) in moved
    assert "not written edited" in kept


def test_a_file_that_the_user_has_made_or_changed_is_saved_before_it_is_replaced(run):
    put(run.path, mine := {"tables/a": "mine", "stdout": "mine"})
    outputs = {"tables/a": "new", "b": "new", "c": "new"}
    for named in ("stdout, tables/a", "b"):
        [warning] = run.finish(outputs)
        aside = Path(run.staging.published, "earlier")
        assert (content(run.path), content(aside)) == ({**outputs, "stdout": "out"}, mine)
        assert f"replaces {named} in" in warning
        assert str(aside) in warning
        put(run.path, mine := {"b": "edited"})


def test_a_later_launch_may_turn_its_file_into_a_folder_and_back(run):
    for files in ({"a": "1"}, {"a/b/\udcff\n": "2"}, {"a": "3"}):
        run.finish(files)
        assert content(run.path) == {**files, "stdout": "out"}


@pytest.mark.parametrize(("mine", "output"), [("a/mine", "a"), ("a", "a/b"), ("real/mine", "link")])
def test_what_the_user_has_in_the_way_stays_and_is_named(run, mine, output):
    put(run.path, {mine: "mine"})
    (run.path / "link").symlink_to("real")
    run.end_script({output: "new"})
    obstacle = run.path / output.partition("/")[0]
    with pytest.raises(Obstructed, match=f"belongs at {obstacle}, .* swimpool wait {run.path}"):
        run.publish()
    assert (content(run.path), ask("status", run.path).exit_code) == ({mine: "mine"}, 4)
    refused = ask("wait", run.path, "--patience", 0)
    assert (refused.exit_code, "Move that away" in refused.stderr) == (2, True)
    obstacle.rename(run.path.parent / "away")
    assert ask("wait", run.path, "--patience", 0).exit_code == 0
    assert content(run.path)[output] == "new"


def test_a_users_folder_may_be_a_link_to_another_file_system(run, tmp_path, monkeypatch):
    def move(source, target, real=os.replace):
        if ("/run/big/" in source) != ("/run/big/" in target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    put(tmp_path / "scratch", {"mine": "mine"})
    (run.path / "big").symlink_to(tmp_path / "scratch")
    monkeypatch.setattr(os, "replace", move)
    for name in ("x/a", "b"):
        run.finish({f"big/{name}": "new"})
        assert content(tmp_path / "scratch") == {"mine": "mine", name: "new"}


def test_a_stale_listing_does_not_leave_a_file_behind(run, monkeypatch):
    put(run.path, {"a/mine": "mine"})
    run.end_script(files := {"a/hidden": "1", "hidden": "2"})
    listed = set()

    def listdir(path, real=os.listdir):
        names = [name for name in real(path) if name != "hidden" or path in listed]
        listed.add(path)
        return names

    monkeypatch.setattr(os, "listdir", listdir)
    run.publish()
    assert content(run.path) == {**files, "a/mine": "mine", "stdout": "out"}


def test_a_publisher_that_sleeps_at_any_step_does_not_harm_a_later_launch(tmp_path, monkeypatch):
    last = dict.fromkeys(["stale/a", "both/b", "new/c"], "old")  # as in the first launch

    def interrupted(real):
        def step(*arguments):
            if next(steps) == asleep_at:
                run.publish()
                run.finish(last)
            real(*arguments)

        return step

    for asleep_at in itertools.count():
        run, steps = Launches(tmp_path / str(asleep_at)), itertools.count()
        run.finish({"stale/a": "old", "both/b": "old"})
        run.end_script({"both/b": "second", "new/c": "second"})
        with monkeypatch.context() as patch:
            for name in ("replace", "rename", "rmdir"):
                patch.setattr(os, name, interrupted(getattr(os, name)))
            run.publish()
        if next(steps) <= asleep_at:
            break
        assert content(run.path) == {**last, "stdout": "out"}
    assert asleep_at >= 8


def test_a_publisher_of_a_deleted_run_leaves_the_new_runs_output_alone(run, monkeypatch):
    run.end_script({"a": "old"})

    def begin_again(source, target):
        monkeypatch.undo()
        shutil.rmtree(run.path)
        Launches(run.path).end_script({"a": "new"})
        os.replace(source, target)

    monkeypatch.setattr(os, "replace", begin_again)
    with pytest.raises(RunGone):
        run.publish()
    assert content(run.path) == {}


def test_a_run_is_running_while_somebody_publishes(run, monkeypatch):
    monkeypatch.setattr("swimpool.views.status.HUSH_S", 60.0)
    run.end_script({"a": "new"})
    over = threading.Event()

    def go_on_publishing():
        while not over.wait(0.01):
            publishing._Publisher(run.directory, run.staging)._touch()

    (thread := threading.Thread(target=go_on_publishing)).start()
    fields = ask_json("status", run.path)
    over.set()
    thread.join()
    assert (fields["state"], "output to be put in place" in fields["note"]) == ("running", True)


def test_what_the_first_release_left_half_published_is_completed(run):
    run.end_script({"a": "1", "b/c": "2"}, manifest=False)
    os.rename(f"{run.staging.printed}/a", run.path / "a")
    assert ask("status", run.path).exit_code == 4
    assert ask("wait", run.path, "--patience", 0).exit_code == 0
    assert content(run.path) == {"a": "1", "b/c": "2", "stdout": "out"}


@pytest.mark.parametrize("damaged", [False, True])
def test_with_no_list_of_the_earlier_files_all_stay_and_are_named(run, damaged):
    run.finish({"a": "old", "b/c": "old", "b/d": "old"}, manifest=damaged)
    if damaged:
        Path(run.staging.published, MANIFEST).write_text("{")
    [warning] = run.finish({"b/d": "new"})
    assert "not written a, b/c. The earlier launch left no list" in warning
    assert content(run.path) == {"a": "old", "b/c": "old", "b/d": "new", "stdout": "out"}
