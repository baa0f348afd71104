"""Attempts at one call, as they meet in its folder."""

import os
from pathlib import Path

import pytest

from swimpool.store import call_folders, trees
from swimpool.store.call_folders import CallFolder, Damaged, FolderGone, folder_name
from swimpool.store.files import Files


@pytest.fixture
def attempt(tmp_path):
    def attempt(launch="first", index=0):
        path = tmp_path / "key" / folder_name(launch, b"job", index)
        return CallFolder(str(path), Files(print), sync=False)

    return attempt


def states_of(folder):
    return [folder.read(state) for state in folder.states()]


def test_nothing_is_made_until_there_is_something_to_keep(attempt, tmp_path):
    assert attempt().states() == []
    assert os.listdir(tmp_path) == []


def test_the_two_furthest_states_are_kept_whichever_copy_saved_last(attempt):
    ahead, behind = attempt(), attempt()
    for folder, steps in ((ahead, 9), (behind, 2), (ahead, 10), (behind, 3)):
        folder.write(steps, [b"step ", b"%d" % steps])
    assert states_of(attempt()) == [b"step 10", b"step 9"]


@pytest.mark.parametrize("damage", [lambda d: d[:-1], lambda d: b"", lambda d: d[:-1] + b"?"])
def test_damage_is_noticed(attempt, damage):
    attempt().write(1, [b"state"])
    (path,) = Path(attempt().path).iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Damaged):
        states_of(attempt())


def test_equal_calls_never_share_a_state_and_a_new_launch_takes_each_over_once(attempt):
    for index in (0, 1):
        folder = attempt(index=index)
        assert states_of(folder) == []
        folder.write(1, [b"of %d" % index])
    found = [states_of(attempt("second", index)) for index in (1, 5, 6)]
    assert found == [[b"of 1"], [b"of 0"], []]


def test_a_finished_calls_folder_is_neither_taken_over_nor_brought_back(attempt, tmp_path):
    late = attempt()
    late.write(1, [b"state"])
    call_folders.discard_finished(str(tmp_path), lambda job, index: (job, index) == (b"job", 0))
    with pytest.raises(FileNotFoundError):
        late.write(2, [b"state"])
    with pytest.raises(FolderGone):
        late.make_workdir()
    assert os.listdir(tmp_path) == []


def test_a_workdir_is_copied_unless_its_holder_has_freed_it(attempt):
    first = Path(attempt().make_workdir())
    (first / "deep").mkdir()
    (first / "deep" / "data").write_text("1")
    (first / "latest").symlink_to("deep/data")
    os.mkfifo(first / "pipe")
    second = Path((warned := attempt()).make_workdir())
    (first / "latest").write_text("from the one that woke")
    assert (second / "latest").read_text() == "1"
    inode = (second / "deep" / "data").stat().st_ino
    warned.free_workdir()
    third = Path(attempt().make_workdir())
    assert (third / "latest").stat().st_ino == inode
    assert os.listdir(third.parent) == [third.name]


def test_the_workdir_is_that_of_the_copy_whose_state_wins(attempt):
    ahead = attempt()
    Path(ahead.make_workdir(), "whose").write_text("ahead")
    behind = attempt()
    Path(behind.make_workdir(), "whose").write_text("behind")
    behind.write(5, [b"behind"])
    ahead.write(9, [b"ahead"])
    heir = attempt()
    whose = Path(heir.make_workdir(), "whose")
    assert (states_of(heir)[0], whose.read_text()) == (b"ahead", "ahead")
    whose.write_text("further, with no new state")
    assert Path(attempt().make_workdir(), "whose").read_text() == "further, with no new state"


def test_a_copy_during_which_the_folder_changed_is_made_again(attempt, monkeypatch):
    old = Path(attempt().make_workdir())
    for name in "ab":
        (old / name).write_text("old")
    real, writes = trees.shutil.copy2, ["newer"]

    def copy_while_it_writes(*arguments, **options):
        real(*arguments, **options)
        if writes:
            text = writes.pop()
            for name in "ab":
                (old / name).write_text(text)

    monkeypatch.setattr(trees.shutil, "copy2", copy_while_it_writes)
    assert [path.read_text() for path in Path(attempt().make_workdir()).iterdir()] == ["newer"] * 2


def test_a_copy_whose_workdir_is_gone_saves_no_state_and_none_of_its_is_used(attempt):
    sleeper = attempt()
    workdir = sleeper.make_workdir()
    sleeper.write(100, [b"100"])
    attempt().make_workdir()
    last = attempt()  # it has looked, and now the sleeper wakes
    sleeper.write(150, [b"150"])
    last.make_workdir()
    assert not os.path.exists(workdir)
    with pytest.raises(FolderGone):
        sleeper.write(160, [b"160"])
    (heir := attempt()).remove_remains()
    assert states_of(heir) == [b"100"]


def test_a_call_may_move_its_own_workdir_away(attempt, tmp_path):
    folder = attempt()
    os.rename(folder.make_workdir(), tmp_path / "result")
    assert not folder.has_lost_workdir()
