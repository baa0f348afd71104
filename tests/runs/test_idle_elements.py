"""An element that cannot work exits with an error, and `status` and `failures` tell its cause."""

import json
import os
import shutil
import signal

from swimpool.store import elements, resuming
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.views.idle_elements import MAX_READ, idle_elements
from tests.runs.test_start import array_element


def shown(farm, *words):
    command = farm.command(*words)
    command.wait()
    return command.out


def test_an_error_before_the_import_of_swimpool_is_shown_until_the_next_launch(farm):
    farm.write("import missing_package, swimpool", prelude="")
    launch = ("launch", "--on", "local", "-n", "2", "--run", farm.run, "sweep.py")
    first, error = farm.command(*launch), "ModuleNotFoundError: No module named 'missing_package'"
    assert first.wait() == 1
    assert first.err.count(error) == 2
    for view in ("status", "failures"):
        text = shown(farm, view)
        assert "2 elements (1, 2) failed before joining the run" in text
        assert text.count(error) == 1

    farm.write("swimpool.Pool()")
    assert farm.command(*launch).wait() == 0
    assert not list(farm.run.glob("_swimpool/elements/*/*"))


def test_the_cause_of_an_element_that_fails_at_pool_is_shown_while_others_go_on(farm):
    farm.write("with swimpool.Pool(): hold('go')")
    sick = farm.start(**array_element(farm, 1), SWIMPOOL_BIND="nosuch0")
    assert sick.wait() == 1
    [farm.run] = (farm.folder / ".swimpool").iterdir()
    seed, other = (farm.start(**array_element(farm, index)).joined() for index in (2, 3))
    [peer] = [each for each in other.processes() if "peer.main" in " ".join(each.cmdline())]
    os.kill(peer.pid, signal.SIGKILL)
    assert other.wait() == 75

    fields = json.loads(shown(farm, "status", "--json"))
    causes = {label: group["cause"] for group in fields["elements"] for label in group["elements"]}
    assert (fields["state"], sorted(causes)) == ("running", ["1", "3"])
    assert "nosuch0" in causes["1"]
    assert "peer process has died" in causes["3"]
    farm.open("go")
    assert seed.wait() == 0


def test_a_value_that_is_too_large_for_once_is_an_error_in_the_script(farm):
    farm.write("""
    import swimpool.capture.limits
    swimpool.capture.limits.MAX_VALUE_BYTES = 1 << 20
    with swimpool.Pool() as pool:
        try:
            pool.once(bytes, 2 << 20)
        except ValueError as error:
            print(error, pool.submit(abs, -1).result())
    """)
    assert "takes 2 MiB, and the limit is 1 MiB" in farm.finish([farm.start()])


def test_notes_are_bounded_and_a_damaged_one_is_passed_over(tmp_path):
    directory = RunDirectory(str(tmp_path / "run"), Files(print))
    directory.prepare()
    for label in range(MAX_READ + 10):
        elements.note_failure(directory, "77", str(label), "x" * 100_000 + f"\nport {label} \udcff")
    for _ in range(3):
        elements.note_failure(directory, None, "", "started by hand")
    (tmp_path / "run/_swimpool/elements/77/0").write_bytes(b"\xff")
    groups = idle_elements(directory.path)
    assert [group.count for group in groups] == [MAX_READ - 1, 1, 10]
    assert len(groups[0].cause) <= elements.MAX_NOTE_BYTES
    assert groups[0].cause.endswith("port 1 \\udcff")


def test_no_note_is_written_into_a_run_that_was_begun_again(tmp_path):
    old, new = (RunDirectory(str(tmp_path / "run"), Files(print)) for _ in range(2))
    old.prepare()
    shutil.rmtree(old.path)
    new.prepare()
    before = set(tmp_path.rglob("*"))
    elements.note_failure(old, "77", "1", "too late")
    resuming.note(old, "77", "/", ["python", "sweep.py"])
    assert set(tmp_path.rglob("*")) == before
