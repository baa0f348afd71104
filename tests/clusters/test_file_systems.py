"""Each peer sees the run directory through a mount with stale caches of its own."""

import os
import signal
from pathlib import Path

import pytest

from tests.farm import wait_for
from tests.rigs.harness import in_rig
from tests.runs.test_takeover import ANSWER, SWEEP, is_safe, repeated, running

# By default just longer than the lease and every timeout. RIG_STALE=90 is NFS at its worst.
STALE_S = int(os.environ.get("RIG_STALE", "12"))
# The ledger grows only after every mount has seen, and so may remember, how short it was.
HELD_SWEEP = SWEEP.replace('note("begun", "script")', 'hold("begin")')


def mounted(farm):
    """Moves the farm's run to the server. Returns its path on each mount."""
    shared = Path(os.environ["RIG_SHARED"])
    farm.run = shared / "real/run"
    return [shared / f"{mount}/run" for mount in range(1, int(os.environ["RIG_MOUNTS"]) + 1)]


@pytest.mark.parametrize(
    "rig", [pytest.param(rig, marks=in_rig(rig, RIG_MOUNTS=3)) for rig in ("sharedfs", "nfs")]
)
def test_the_seed_is_killed_and_then_everyone_and_other_mounts_go_on(farm, rig):
    first, second, third = mounted(farm)
    farm.write(HELD_SWEEP)
    seed = farm.start(SWIMPOOL_RUN=first).joined()
    heir = farm.start(SWIMPOOL_RUN=second).joined()
    farm.open("begin")
    lost = running(farm, [seed, heir])
    is_safe(farm)
    seed.kill()
    assert "the ledger has 20 results, and 40 to go" in heir.says("is the seed").err
    heir.kill()
    farm.open("go")
    last = farm.start(SWIMPOOL_RUN=third)
    assert farm.finish([last]) == last.out == ANSWER
    assert (farm.run / "answer.txt").read_text() == str(last.pid)
    assert repeated(farm) == sorted(lost)

    late = farm.start(SWIMPOOL_RUN=first)
    assert (late.wait(), late.out) == (0, "")
    assert repeated(farm) == sorted(lost)


@in_rig("sharedfs", RIG_STALE=STALE_S)
def test_one_run_forms_and_nothing_is_lost_though_new_files_stay_invisible(farm):
    paths = mounted(farm)
    farm.write(HELD_SWEEP)
    assert not any(path.exists() for path in paths)  # which each mount now remembers
    peers = [farm.start(SWIMPOOL_RUN=path) for path in paths]
    wait_for(lambda: all(" works with " in peer.err for peer in peers), "both to join")
    farm.open("begin")
    lost = running(farm, peers)
    is_safe(farm)
    assert sorted(peer.term for peer in peers) == [0, 1]

    # The next starter is on the first seed's mount, which does not see the second term.
    seed, heir = sorted(peers, key=lambda peer: -peer.term)
    seed.signal(signal.SIGKILL)
    wait_for(lambda: heir.term, "the heir to take over")
    assert "the ledger has 20 results, and 40 to go" in heir.err
    heir.kill()
    farm.open("go")
    last = farm.start(SWIMPOOL_RUN=paths[peers.index(seed)])
    wait_for(lambda: not last.alive, "the run to end")
    assert farm.finish([last]) == last.out == ANSWER
    assert (farm.run / "answer.txt").read_text() == str(last.pid)
    assert repeated(farm) == sorted(lost)


@in_rig("nfs")
def test_a_worker_on_another_mount_gets_the_launchs_version_of_a_module(farm):
    first, second = mounted(farm)
    farm.write("K = 2", "plugin.py", prelude="")
    farm.write("""
        import importlib
        def f(x):
            factor = importlib.import_module("plugin").K
            note(x)
            hold("go")
            return factor
        print(set(swimpool.Pool().map(f, range(6))))
    """)
    farm.start(SWIMPOOL_RUN=first)
    farm.wait_for_notes(1)
    farm.write("K = 3", "plugin.py", prelude="")
    hidden = "unshare", "--mount", "sh", "-c", f'umount -l {first.parent} && exec "$@"', "-"
    late = farm.start(SWIMPOOL_RUN=second, under=hidden)
    wait_for(lambda: late.pid in {note.element for note in farm.notes()})
    farm.open("go")
    assert farm.finish() == "{2}\n"
