"""The list of a launch's output files, by which the next launch tells them from the user's."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from swimpool.store.directory import RESERVED_NAMES, RunDirectory
from swimpool.store.outputs import Staging

MANIFEST = "manifest.json"
EARLIER = "earlier"  # the folder beside it that takes the files which the output displaces
MAX_NAMED = 3  # in a warning


@dataclass(frozen=True)
class Manifest:
    """Names are relative to the run directory, and each file has its `signature`."""

    files: dict[str, list[int]]
    folders: list[str]  # but not those that the user had made
    stale_files: dict[str, list[int]]  # the earlier launch's, which this one has not written
    stale_folders: list[str]


def signature(path: str) -> list[int] | None:
    """A file's size and time, which change when the user edits it. None if there is no file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR((info := os.lstat(path)).st_mode):
            return [info.st_size, int(info.st_mtime)]
    return None


def read_manifest(folder: str) -> Manifest | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        return Manifest(**json.loads(Path(folder, MANIFEST).read_bytes()))
    return None


def write_manifest(directory: RunDirectory, staging: Staging, earlier: Staging | None) -> list[str]:
    """Decides what publishing will do with an earlier finish's files. Returns warnings of that."""
    top, files = directory.path, directory.files

    def write() -> list[str]:
        names = {
            name: signature(os.path.join(staging.files, name)) for name in _walk(staging.files)
        }
        before = read_manifest(earlier.published) if earlier else Manifest({}, [], {}, [])
        manifest = _compare(top, names, before or Manifest({}, [], {}, []))
        # Made now, so that a publisher who comes too late finds no place to move a file to.
        for folder in {os.path.dirname(name) for name in manifest.stale_files}:
            os.makedirs(os.path.join(staging.folder, EARLIER, folder), 0o700, exist_ok=True)
        data = json.dumps(asdict(manifest)).encode()
        files.write_at(os.path.join(staging.folder, MANIFEST), data, 0, sync=False)
        warnings = list(_warnings(top, staging, names, manifest, before))
        if before and (saved := _save_users_files(top, staging, manifest, before, bool(earlier))):
            warnings.append(
                f"the output replaces {_some(saved)} in {top}, which you have made or changed. "
                f"Your version goes to {os.path.join(staging.published, EARLIER)}."
            )
        return warnings

    files.make_folder(staging.folder)
    return files.patiently("list", staging.files, write)


def _walk(top: str) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        for name in (*folders, *files):
            yield os.path.join(folder, name)[len(top) + 1 :]


def _compare(top: str, names: dict[str, list[int] | None], before: Manifest) -> Manifest:
    files = {name: mark for name, mark in names.items() if mark}
    folders, ours = names.keys() - files.keys(), set(before.folders)
    return Manifest(
        files,
        sorted(name for name in folders if name in ours or not Path(top, name).is_dir()),
        {
            name: mark
            for name, mark in before.files.items()
            if name not in files and signature(os.path.join(top, name)) == mark
        },
        sorted(ours - folders),
    )


def _save_users_files(
    top: str, staging: Staging, manifest: Manifest, before: Manifest, has_finished: bool
) -> set[str]:
    """Copies those that the output will replace, and returns their names."""
    import shutil

    names = {
        name
        for name in (*manifest.files, *(() if has_finished else ("stdout",)))
        if signature(os.path.join(top, name)) not in (None, before.files.get(name))
    }
    for name in names:
        copy = os.path.join(staging.folder, EARLIER, name)
        os.makedirs(os.path.dirname(copy), 0o700, exist_ok=True)
        if os.path.islink(copy):  # from a try that was cut short
            os.unlink(copy)
        shutil.copy2(os.path.join(top, name), copy, follow_symlinks=False)
    return names


def _warnings(
    top: str,
    staging: Staging,
    names: dict[str, list[int] | None],
    manifest: Manifest,
    before: Manifest | None,
) -> Iterator[str]:
    if manifest.stale_files:
        yield (
            f"this launch has not written {_some(set(manifest.stale_files))}. The earlier launch's "
            f"version goes to {os.path.join(staging.published, EARLIER)}, which you may delete."
        )
    if before:
        others = before.files.keys() - manifest.files.keys() - manifest.stale_files.keys()
        if edited := {name for name in others if signature(os.path.join(top, name))}:
            yield (
                f"this launch has not written {_some(edited)}. The earlier launch's version stays "
                f"in {top}, because it has been changed since."
            )
        return
    folders = ["", *(name for name in names if not names[name] and Path(top, name).is_dir())]
    present = {os.path.join(f, name) for f in folders for name in os.listdir(Path(top, f))}
    if unknown := present - names.keys() - set(RESERVED_NAMES):
        yield (
            f"this launch has not written {_some(unknown)}. The earlier launch left no list of "
            f"its files, so check {top} for stale ones."
        )


def _some(names: set[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(sorted(names)[:MAX_NAMED]) + f" and {more:,} more" * (more > 0)
