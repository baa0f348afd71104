"""The run directory under the faults of a shared file system, with real peers."""

import pytest

from tests.farm import wait_for

SWEEP = """
def f(x):
    note(x)
    hold("go")
    return x * x

with swimpool.Pool() as pool:
    print(sum(pool.map(f, range(30))))
"""
ANSWER = f"{sum(x * x for x in range(30))}\n"

# Loaded into every process of an element, below the product's own code.
FAULTS = """
import errno, fcntl, os, signal, time
from probe import is_open

def in_run(fd):
    return "/_swimpool/" in os.readlink(f"/proc/self/fd/{fd}")

def refuse(*_):
    raise OSError(errno.ENOLCK, "No locks available")

def fsync(fd, real=os.fsync):
    if is_open("full") and in_run(fd):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")
    real(fd)

def pwrite(fd, data, offset, real=os.pwrite):
    while is_open("hung") and in_run(fd):
        time.sleep(0.02)
    if "CUT" in os.environ and b"Result" in bytes(data):
        real(fd, data[: int(os.environ["CUT"])], offset)
        os.killpg(0, signal.SIGKILL)
    return real(fd, data, offset)

def link(source, target, real=os.link):
    real(source, target)
    raise OSError(errno.EIO, "the reply was lost")

fcntl.flock = fcntl.lockf = refuse
os.fsync, os.pwrite, os.link = fsync, pwrite, link
"""


@pytest.fixture
def faulty(farm):
    """Variables for elements on which locks fail and every link reports failure."""
    farm.write(SWEEP)
    farm.write(FAULTS, "sitecustomize.py", prelude="")
    return {"PYTHONPATH": farm.folder}


def test_a_full_quota_is_loud_finishes_nothing_and_is_outlived(farm, faulty):
    peers = farm.start_many(2, **faulty)
    farm.wait_for_notes(2)
    farm.open("full")
    farm.open("go")
    seed = farm.seed().says("Disk quota exceeded. Free some space")
    wait_for(lambda: seed.out == ANSWER)
    assert not (farm.run / "stdout").exists()
    assert all(peer.alive for peer in peers)
    farm.close("full")
    assert farm.finish(peers) == ANSWER
    assert set(farm.runs().values()) == {1}
    assert farm.ledger().done_calls == 30


@pytest.mark.slow
def test_a_hung_mount_is_loud_kills_nobody_and_is_outlived(farm, faulty):
    peers = farm.start_many(3, **faulty)
    farm.wait_for_notes(3)
    farm.open("hung")
    farm.open("go")
    seed = farm.seed().says(f"waiting for {farm.run}")  # by now every failure timeout has passed
    assert len(farm.runs()) == 30
    assert not (farm.run / "stdout").exists()
    farm.close("hung")
    assert farm.finish(peers) == ANSWER
    assert set(farm.runs().values()) == {1}
    assert "is lost" not in seed.err
    assert sorted(peer.term for peer in peers) == [0, 0, 1]


def test_a_kill_at_each_step_of_writing_a_record_costs_only_that_record(farm, faulty):
    farm.open("go")
    for cut in (0, 3, 16, 40):  # before, in and after the header, and in the payload
        assert farm.start(**faulty, CUT=cut).wait() == -9
    last = farm.start(**faulty)
    assert farm.finish([last]) == ANSWER
    assert "torn record" in last.err


@pytest.mark.slow
def test_100000_calls_on_10_peers_make_under_100_files(farm):
    farm.write("""
    with swimpool.Pool() as pool:
        hold("go")
        print(sum(pool.map(abs, range(100_000))))
    """)
    farm.start_many(10)
    farm.open("go")
    assert farm.finish() == f"{sum(range(100_000))}\n"
    assert len(list(farm.run.rglob("*"))) < 100


@pytest.mark.parametrize("again", ["map(f, range(4))", "map(f, [3, 2, 1, 0])"])
def test_a_large_result_that_is_damaged_on_disk_is_computed_again_once(farm, again):
    script = """
    def f(x):
        note(x)
        return bytes([65 + x]) * 2_000_000

    with swimpool.Pool() as pool:
        print(sorted(list(set(data)) for data in pool.{}))
    """
    farm.write(script.format("map(f, range(4))"))
    answer = farm.finish([farm.start()])
    term = farm.run / "_swimpool/terms/1"
    data = bytearray(term.read_bytes())
    data[data.index(b"C" * 1000) + 1_000_000] ^= 1
    term.write_bytes(data)
    farm.write(script.format(again))
    assert farm.finish([second := farm.start("second")]) == answer == "[[65], [66], [67], [68]]\n"
    assert f"{term} is damaged" in second.err
    farm.write(script.format("map(f, [1, 2, 3, 0])"))
    assert farm.finish([third := farm.start("third")]) == answer
    assert "damaged" not in third.err
    assert farm.runs() == {"0": 1, "1": 1, "2": 2, "3": 1}


def test_an_unknown_format_is_refused_and_left_untouched(farm):
    farm.write(SWEEP)
    farm.open("go")
    farm.finish([farm.start()])
    (farm.run / "_swimpool/format").write_text("swimpool run, format 99\n")

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in farm.run.rglob("*")}

    before = snapshot()
    peer = farm.start("other", "arguments")
    assert peer.wait() == 1
    assert "has format 99, and this swimpool reads format 1" in peer.err
    assert snapshot() == before


@pytest.mark.parametrize("where", ["claim", "function", "middle", "end"])
def test_a_damaged_ledger_says_so_and_the_run_goes_on(farm, where):
    farm.write(SWEEP)
    farm.open("go")
    farm.finish([farm.start()])
    term = farm.run / "_swimpool/terms" / ("2" if where == "end" else "1")
    data = bytearray(term.read_bytes())
    offsets = {"function": data.find(b"Blob"), "middle": data.find(b"Result")}
    data[offsets.get(where, 20)] ^= 1
    term.write_bytes(data)
    again = farm.start("anew")
    assert farm.finish([again]) == again.out == ANSWER
    assert f"{term} " in again.err
    assert "are lost" in again.err
    assert (max(farm.runs().values()) == 2) == (where == "middle")
    assert len(farm.notes()) < 60
