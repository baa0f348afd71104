"""`swimpool sh` tells what it reuses, and `--fresh` runs everything again."""

import signal

import pytest

from tests.commands.lists import held, noted, ran, save, the_run, wait_for_start
from tests.commands.test_alone import run, sh
from tests.commands.test_arrays import element
from tests.farm import wait_for


@pytest.mark.slow
def test_a_stale_result_is_announced_and_fresh_replaces_it(farm):
    data = farm.folder / "data"
    save(farm, "cat data")
    data.write_text("old")
    assert sh(farm) == (0, b"old", "")
    data.write_text("new")
    _, out, err = sh(farm)
    assert (out, err.count("\n")) == (b"old", 1)
    assert "reused 1 result of earlier launches, up to" in err
    assert "--fresh" in err
    assert sh(farm, "--fresh") == (0, b"new", "")
    data.write_text("newer")
    assert sh(farm)[1] == b"new"


@pytest.mark.slow
def test_launch_takes_it_before_or_after_the_file(farm):
    save(farm, noted("a"))
    sh(farm)
    for words in (("--fresh", "--sh", "commands.txt"), ("--sh", "commands.txt", "--fresh")):
        assert run(farm.folder, "launch", "--on", "local", "-n2", *words)[:2] == (0, b"a\n")
    assert ran(farm) == {"a": 3}
    assert not any("--fresh" in path.read_text() for path in the_run(farm).rglob("*.json"))


@pytest.mark.slow
def test_a_fresh_array_waits_for_a_live_one_and_its_later_elements_keep_its_results(farm):
    save(farm, noted("a"), held("b"))
    earlier = element(farm, 100, 1)
    wait_for_start(farm, "b")
    the_run(farm)
    first = element(farm, 200, 1, "--fresh").says("waiting for another swimpool sh")
    first.signal(signal.SIGSTOP)
    farm.open("go")
    assert earlier.wait() == 0
    farm.close("go")
    first.signal(signal.SIGCONT)
    wait_for(lambda: ran(farm)["b"] == 2, "the fresh launch to get to b")
    farm.wait_until_synced()
    first.signal(signal.SIGTERM)
    first.wait()
    assert "--fresh" not in first.err.partition("this resumes it")[2]
    farm.open("go")
    assert farm.finish([element(farm, 200, 2, "--fresh")]) == "a\nb\n"
    assert ran(farm) == {"a": 2, "b": 3}
