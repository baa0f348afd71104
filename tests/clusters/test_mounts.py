"""The run directory on a real file system that fills up, is unmounted, or has stale caches."""

import os
import subprocess

import pytest

from tests.cli.asking import ask, ask_json
from tests.clusters.test_file_systems import mounted
from tests.rigs.harness import in_rig
from tests.runs.test_outputs import WRITER
from tests.store.test_publishing import content, put

MAY_MOUNT = in_rig("hosts", RIG_HOSTS=1)


@pytest.fixture
def disk(farm):
    """A small file system that holds the run."""
    (disk := farm.folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "disk", disk], check=True)
    farm.run = disk / "run"
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@MAY_MOUNT
def test_a_full_disk_at_stop_and_at_exit_gets_the_right_advice(farm, disk):
    farm.write("""
    with swimpool.Pool() as pool:
        out = open(pool.output("a.txt"), "w")
        note("opened")
        hold("go")
        out.write("x" * 5000)
    """)
    seed = farm.start(SWIMPOOL_BIND="127.0.0.1")
    farm.wait_for_notes(1)
    with pytest.raises(OSError, match="No space"):
        (disk / "fill").write_bytes(bytes(1 << 20))
    refused = ask("stop", farm.run)
    assert (refused.exit_code, "Free some space" in refused.stderr) == (2, True)
    farm.open("go")
    seed.says("cannot write the rest of the output a.txt: No space left on device. Free some")
    seed.says("the run waits for that")
    fields = ask_json("status", farm.run)
    assert (fields["state"], "until you free some space" in fields["note"]) == ("running", True)
    farm.command("wait", farm.run).says("until you free some space")
    (disk / "fill").unlink()
    assert (seed.wait(), "Traceback" in seed.err) == (1, False)
    fields = ask_json("status", farm.run)
    assert (fields["state"], "a.txt" in fields["note"]) == ("failed", True)
    farm.finish([farm.start(SWIMPOOL_BIND="127.0.0.1")])
    assert (farm.run / "a.txt").stat().st_size == 5000


@MAY_MOUNT
def test_a_mount_that_is_away_is_waited_for_and_nothing_is_written_below_it(farm, disk):
    farm.write("""
    with swimpool.Pool() as pool:
        hold("go")
        print(sum(pool.map(abs, range(4))))
    """)
    seed = farm.start(SWIMPOOL_BIND="127.0.0.1").says("the run is in")
    (away := farm.folder / "away").mkdir()
    subprocess.run(["mount", "--bind", disk, away], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)
    farm.open("go")
    seed.says("credentials: this host does not see it")  # by now a deleted run is given up
    assert os.listdir(disk) == []
    subprocess.run(["mount", "--move", away, disk], check=True)
    assert farm.finish([seed]) == "6\n"


@in_rig("sharedfs", RIG_MOUNTS=3)
def test_a_second_launch_is_whole_when_another_mount_says_finished(farm):
    first, second, third = mounted(farm)
    farm.write(WRITER + "    hold(text)")
    farm.run.mkdir(0o700)
    put(farm.run, {"tables/mine": "mine"})
    farm.open("old")
    farm.finish([farm.start("old", "tables/a", "stale/b", SWIMPOOL_RUN=first)])
    farm.start("new", "tables/a", SWIMPOOL_RUN=second).says("the run is in")
    waiting = farm.command("wait", third).says("waiting for")
    farm.open("new")
    assert waiting.wait() == 0
    assert content(farm.run) == {"tables/mine": "mine", "tables/a": "new", "stdout": "new"}
