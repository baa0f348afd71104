"""How a run ends, what a launch is pinned to, and what a new launch reuses."""

import signal

import pytest

from tests.farm import wait_for

SWEEP = """
import helper

def f(x):
    note(f"f{x}")
    if x == 3 and not is_open("mended"):
        raise ValueError("three")
    return helper.scale(x)

def g(x):
    note(f"g{x}")
    return x + 1

with swimpool.Pool() as pool:
    print(list(pool.map(g, XS)))
    print(list(pool.map(f, XS)))
"""


def write(farm, xs, factor=10, sweep=SWEEP):
    farm.write(f"def scale(x): return {factor} * x", "helper.py", prelude="")
    farm.write(f"XS = {xs}" + sweep)


def launch(farm, *arguments, **variables):
    """Runs one peer to its end. Returns it, and the calls that it made."""
    before = len(farm.notes())
    peer = farm.start(*arguments, **variables)
    peer.wait()
    return peer, sorted(note.what for note in farm.notes()[before:])


@pytest.mark.slow
def test_a_new_launch_reuses_what_is_unchanged_and_recomputes_the_rest(farm):
    write(farm, [0, 1, 2])
    assert launch(farm)[1] == ["f0", "f1", "f2", "g0", "g1", "g2"]

    write(farm, [5, 2, 1, 0, 1])  # extended, reordered, and with a second draw of 1
    peer, calls = launch(farm)
    assert (peer.out, calls) == ("[6, 3, 2, 1, 2]\n[50, 20, 10, 0, 10]\n", ["f1", "f5", "g1", "g5"])
    assert "warning" not in peer.err

    write(farm, [5, 2], factor=100)
    peer, calls = launch(farm)
    assert (peer.out, calls) == ("[6, 3]\n[500, 200]\n", ["f2", "f5"])

    write(farm, [5, 2], factor=100, sweep="\n\n# a comment" + SWEEP.replace("x + 1", "x + 2"))
    peer, calls = launch(farm)
    assert (peer.out, calls) == ("[7, 4]\n[500, 200]\n", ["g2", "g5"])
    assert (farm.run / "stdout").read_text() == peer.out


def test_a_version_stands_for_what_the_fingerprint_cannot_see(farm):
    farm.write("""
    def f():
        note("f")
        return open("input.txt").read()

    print(swimpool.Pool().options(version=sys.argv[1]).submit(f).result())
    """)
    outputs = []
    for text, arguments in [("old", ["1"]), ("new", ["1", "again"]), ("new", ["2"])]:
        (farm.folder / "input.txt").write_text(text)
        outputs.append(launch(farm, *arguments)[0].out)
    assert outputs == ["old\n", "old\n", "new\n"]


@pytest.mark.slow
def test_a_failed_run_is_not_handed_on_and_the_next_launch_retries_what_failed(farm):
    write(farm, [1, 2, 3], sweep=SWEEP.replace("as pool:\n", "as pool:\n    hold('go')\n"))
    array = {"SLURM_JOB_ID": 5, "SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 1}
    seed = farm.start(**array).joined()
    heir = farm.start(**array).joined()
    farm.open("go")
    assert (seed.wait(), heir.wait(), heir.term) == (1, 0, 0)
    assert not (farm.run / "stdout").exists()

    late, calls = launch(farm, **array)
    assert (late.wait(), late.out, calls) == (0, "", [])
    assert "has failed: the script raised ValueError: three" in late.err

    farm.open("mended")
    again, calls = launch(farm)
    assert (again.out, calls) == ("[2, 3, 4]\n[10, 20, 30]\n", ["f3"])
    assert launch(farm, **array)[0].out == ""  # the first array stays closed


@pytest.mark.parametrize(
    ("ending", "status", "finished"),
    [
        ("    sys.exit(3)", 3, False),
        ("    sys.exit(0)", 0, True),
        ("raise KeyError", 1, False),
        ("os.fork() or sys.exit(); os.wait()", 0, True),
    ],
)
def test_the_seed_keeps_its_status_and_only_an_orderly_end_publishes(
    farm, ending, status, finished
):
    farm.write(
        "with swimpool.Pool() as pool:\n"
        "    left_open = open(pool.output('tables/a.txt'), 'w')\n"
        "    left_open.write('a'); left_open.flush(); print('out')\n"
        f"{ending}\nleft_open.write('b')"
    )
    assert farm.start().wait() == status
    assert (farm.run / "stdout").exists() == (farm.run / "tables").exists() == finished
    if finished:
        expected = "a" if "exit(0)" in ending else "ab"
        assert (farm.run / "tables/a.txt").read_text() == expected
        assert (farm.run / "stdout").read_text() == "out\n"


def test_other_peers_never_run_the_scripts_finally(farm):
    farm.write("""
    try:
        pool = swimpool.Pool()
        hold("go")
    finally:
        note("finally")
    """)
    farm.start_many(2)
    seed = farm.seed()
    farm.open("go")
    farm.finish()
    assert [note.element for note in farm.notes()] == [seed.pid]


def test_a_later_launch_replaces_a_published_folder_whole(farm):
    farm.write("swimpool.Pool().output(f'plots/{sys.argv[1]}').touch()")
    for name in "ab":
        assert farm.start(name).wait() == 0
        assert [path.name for path in (farm.run / "plots").iterdir()] == [name]


def test_old_jobs_lie_dormant_until_the_script_asks_for_them(farm):
    farm.write("""
    def f(x):
        note(x)
        hold("go")
        return x

    print(list(swimpool.Pool().map(f, sys.argv[1:])))
    """)
    first = farm.start("a", "b", "c")
    farm.wait_for_notes(1)
    farm.wait_until_synced()
    first.kill()
    farm.open("go")
    assert launch(farm, "x")[1] == ["x"]
    peer, calls = launch(farm, "a", "b", "c")
    assert (peer.out, calls) == ("['a', 'b', 'c']\n", ["a", "b", "c"])


PINNED = """
def f(x):
    import helper
    note(x)
    hold("go")
    return helper.scale(x)

with swimpool.Pool() as pool:
    print("old script", list(pool.map(f, range(4))))
"""
ELEMENT = {"SLURM_JOB_ID": 5, "SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 1}


@pytest.mark.parametrize("edited", ["the module helper", "the script"])
def test_a_peer_that_finds_edited_code_works_with_the_launchs_and_lets_others_lead(farm, edited):
    write(farm, [], sweep=PINNED)
    seed = farm.start(**ELEMENT).joined()
    heir = farm.start(**ELEMENT).joined()
    if edited == "the script":
        write(
            farm,
            [],
            sweep=PINNED.replace("old script", "new script").replace("scale(x)", "scale(-x)"),
        )
    else:
        write(farm, [], factor=999, sweep=PINNED)
    late = farm.start(**ELEMENT).says(f"{edited} changed since this launch began")
    wait_for(lambda: late.pid in {note.element for note in farm.notes()})
    seed.kill()
    heir.says("is the seed")
    farm.open("go")
    assert farm.finish() == "old script [0, 10, 20, 30]\n"
    assert late.term == 0


def test_edited_code_alone_leads_with_the_launchs_source_and_says_so(farm):
    write(farm, [], sweep=PINNED)
    seed = farm.start(**ELEMENT)
    farm.wait_for_notes(1)
    farm.wait_until_synced()
    seed.signal(signal.SIGKILL)
    seed.wait()
    write(farm, [], sweep=PINNED.replace("old script", "new script"))
    farm.open("go")
    late, calls = launch(farm, **ELEMENT)
    assert (late.wait(), late.out, calls) == (0, "old script [0, 10, 20, 30]\n", [*"0123"])
    assert "sweep.py changed after this launch began" in late.err
    assert (farm.run / "stdout").read_text() == late.out

    again, calls = launch(farm)
    assert (again.out, calls) == ("new script [0, 10, 20, 30]\n", [])
