"""Large results that stay in the run directory, and pass from call to call."""

import os
from pathlib import Path

import pytest

import swimpool
from tests.clusters.test_file_systems import mounted
from tests.farm import wait_for
from tests.rigs.harness import in_rig

pytestmark = pytest.mark.slow

MB = 1_000_000
PIPELINE = """
import random

def make(x):
    note(f"make {x}")
    return random.Random(x).randbytes(int(os.environ["MB"]) * 1_000_000)

def use(x, data):
    note(f"use {x}")
    return data[:8] == random.Random(x).randbytes(8) and len(data)

with swimpool.Pool(work_here=os.environ.get("WORK_HERE") != "no") as pool:
    made = [pool.submit(make, x) for x in range(int(os.environ["CALLS"]))]
    assert not any(future.exception() for future in made)
    note("made", "script")
    hold("use")
    print(pool.submit(sum, [pool.submit(use, x, data) for x, data in enumerate(made)]).result())
    note("used", "script")
    hold("end")
    if is_open("read"):
        print(len(made[0].result()))
"""


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def bodies(farm):
    return sorted((farm.run / "_swimpool/bodies").iterdir())


def damage(path):
    with path.open("r+b") as file:
        file.seek(MB)
        file.write(b"damaged")


def test_forty_results_of_ten_megabytes_are_stored_once_and_pass_the_seed_by(farm):
    farm.write(PIPELINE)
    seed = farm.start(MB=10, CALLS=40, WORK_HERE="no").says("is the seed")
    before = {process: peak_mb(process) for process in seed.processes()}
    farm.start(MB=10, CALLS=40).joined()
    farm.open("use")
    farm.wait_for_notes(2, "script")
    assert all(peak_mb(process) < peak + 8 for process, peak in before.items())
    assert 400 * MB < bytes_in(farm.run) < 401 * MB
    farm.open("end")
    assert farm.finish() == f"{400 * MB}\n"


@pytest.mark.parametrize(("harm", "again"), [(os.unlink, 3), (damage, 1)])
def test_a_lost_body_is_computed_again_for_a_call_that_needs_it(farm, harm, again):
    farm.write(PIPELINE)
    seed = farm.start(MB=2, CALLS=3)
    farm.wait_for_notes(1, "script")
    harm(*bodies(farm))
    for gate in ("use", "end"):
        farm.open(gate)
    assert farm.finish([seed]) == f"{6 * MB}\n"
    assert seed.err.count("so that call of make runs again") == again
    assert len(farm.notes()) == 3 + again + 3
    assert [len(call.result) for call in swimpool.results(farm.run) if call.function == "make"] == [
        2 * MB
    ] * 3


def test_a_later_launch_computes_a_lost_body_again_only_if_it_is_read(farm):
    farm.write(PIPELINE)
    for gate in ("use", "end"):
        farm.open(gate)
    assert farm.finish([farm.start(MB=2, CALLS=2)]) == f"{4 * MB}\n"
    os.unlink(*bodies(farm))
    assert farm.finish([farm.start("second", MB=2, CALLS=2)]) == f"{4 * MB}\n"
    assert len(farm.notes()) == 4
    farm.open("read")
    assert farm.finish([farm.start("third", MB=2, CALLS=2)]) == f"{4 * MB}\n{2 * MB}\n"
    assert [note.what for note in farm.notes()[4:]] == ["make 0"]


def test_a_random_producer_that_runs_again_gives_its_consumer_a_new_fingerprint(farm):
    farm.write("""
    with swimpool.Pool() as pool:
        drawn = pool.options(version=sys.argv[1]).submit(os.urandom, int(sys.argv[2]))
        print(pool.submit(lambda data: data[:8], drawn).result() == drawn.result()[:8])
    """)
    for version, size in enumerate([8, 8, 2 * MB, 2 * MB]):
        assert farm.finish([farm.start(version, size)]) == "True\n"


def test_a_large_result_brings_along_the_function_that_it_holds(farm):
    farm.write("""
    import functools

    RATE = 2

    def plain(x):
        return RATE * x

    @functools.cache
    def cached(x):
        return 2 * x

    with swimpool.Pool() as pool:
        for make in (lambda: (plain, bytes(2_000_000)), lambda: (cached, bytes(2_000_000))):
            print(pool.submit(lambda made: made[0](len(made[1])), pool.submit(make)).result())
    """)
    assert farm.finish([seed := farm.start()]) == f"{4 * MB}\n" * 2
    assert seed.err.count("warning:") == seed.err.count("script that reads RATE.") == 1


def test_the_seed_is_killed_between_two_stages_and_nothing_is_made_again(farm):
    farm.write(PIPELINE)
    farm.start_many(2, MB=2, CALLS=4)
    farm.wait_for_notes(1, "script")
    farm.wait_until_synced()
    farm.seed().kill()
    for gate in ("use", "end"):
        farm.open(gate)
    assert farm.finish() == f"{8 * MB}\n"
    assert set(farm.runs().values()) == {1}


@in_rig("nfs", RIG_MOUNTS=3)
def test_bodies_pass_between_nfs_mounts_and_a_damaged_one_is_computed_again(farm):
    first, *others = mounted(farm)
    farm.write(PIPELINE)
    size = {"MB": 10, "CALLS": 40}
    farm.start(SWIMPOOL_RUN=first, WORK_HERE="no", **size).says("is the seed")
    for path in others:
        farm.start(SWIMPOOL_RUN=path, **size).joined()
    wait_for(lambda: farm.notes("script"))
    damage(bodies(farm)[0])
    for gate in ("use", "end"):
        farm.open(gate)
    assert farm.finish() == f"{400 * MB}\n"
    assert 400 * MB < bytes_in(farm.run) < 411 * MB


def test_a_large_result_that_cannot_be_unpickled_is_returned_as_an_error_if_so_asked(farm):
    farm.write("""
    class Fragile:
        def __reduce__(self):
            return int, ("x" * 2_000_000,)

    with swimpool.Pool() as pool:
        print(type(pool.options(errors="return").submit(Fragile).result()).__name__)
    """)
    assert farm.finish([farm.start()]) == "ValueError\n"
    assert bodies(farm)
