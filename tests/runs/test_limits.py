"""Limits on open files and on the log, and elements that cannot start their workers."""

import errno
import os
import re
from pathlib import Path

import pytest

from swimpool.p2p.wire import Member
from swimpool.peer import prints, spawning

ROOT = Path(__file__).parents[2]
SUM = "with swimpool.Pool() as pool: print(sum(pool.map(abs, range(40))))"
ALL_WORKERS_AT_ONCE = """
def f(x):
    note(x)
    hold("go")
    return x

with swimpool.Pool() as pool:
    print(sum(pool.map(f, range(6))))
"""
either_kind = pytest.mark.parametrize("shared", [True, False], ids=["shared", "private"])


def start(farm, shared, **options):
    return farm.start(SWIMPOOL_RUN=farm.run if shared else None, **options)


def test_nothing_uses_select_which_refuses_high_descriptors():
    folders = ("swimpool", "p2p", "discovery")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    uses = re.compile(r"\bselect\.select\b|from select import|SelectSelector")
    assert len(sources) > 100
    assert [path for path in sources if uses.search(path.read_text())] == []


@either_kind
def test_a_run_finishes_when_every_descriptor_is_above_1024(farm, shared):
    # As in a peer with hundreds of workers, but here for the script and the workers too.
    farm.write(
        """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        while os.open(os.devnull, os.O_RDONLY) < 1100:
            pass
        """,
        "crowded/sitecustomize.py",
        prelude="",
    )
    farm.write(SUM)
    peer = start(farm, shared, PYTHONPATH=farm.folder / "crowded")
    assert (peer.wait(), peer.out) == (0, "780\n")
    assert "Traceback" not in peer.err


@either_kind
def test_a_peer_raises_the_soft_limit_for_its_workers(farm, shared):
    farm.write(ALL_WORKERS_AT_ONCE)
    peer = start(farm, shared, under=["prlimit", "--nofile=30:100"], SWIMPOOL_MAX_WORKERS=6)
    farm.wait_for_notes(6)
    farm.open("go")
    assert (peer.wait(), peer.out) == (0, "15\n")


@either_kind
def test_a_hard_limit_that_is_too_low_is_named_with_a_number_of_workers_that_fits(farm, shared):
    farm.write(ALL_WORKERS_AT_ONCE)
    limited = ["prlimit", "--nofile=48"]
    peer = start(farm, shared, under=limited, SWIMPOOL_MAX_WORKERS=30)
    assert peer.wait() != 0
    last = peer.err.splitlines()[-1]
    assert "cannot start a worker" in last
    assert "the limit of 48 open files" in last
    farm.open("go")
    fits = re.search(r"SWIMPOOL_MAX_WORKERS to (\d+)", last)[1]
    peer = start(farm, shared, under=limited, SWIMPOOL_MAX_WORKERS=fits)
    assert (peer.wait(), peer.out) == (0, "15\n")


def test_an_element_whose_workers_die_as_they_start_fails_with_their_last_words(farm):
    farm.write(
        """
        import os, sys
        if "swimpool.worker.main" in " ".join(sys.orig_argv):
            os.write(2, b"libm.so: no such version\\n")
            os._exit(127)
        """,
        "broken/sitecustomize.py",
        prelude="",
    )
    farm.write(SUM)
    seed = farm.start(PYTHONPATH=farm.folder / "broken")
    assert seed.wait() != 0
    assert re.search(r"cannot start a worker.* 127\.\n.*printed: libm.so: no such", seed.err)
    assert farm.finish([farm.start()]) == "780\n"


@pytest.mark.parametrize("module", ["task_thread", "peer.prints"], ids=["at once", "as the seed"])
def test_a_peer_that_cannot_start_a_thread_tells_its_script(farm, module):
    farm.write(
        f"""
        import sys, threading
        start = threading.Thread.start

        def refuse(thread):
            if sys._getframe(1).f_globals["__name__"] == "swimpool.{module}":
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = refuse
        """,
        "limited/sitecustomize.py",
        prelude="",
    )
    farm.write(SUM)
    peer = farm.start(PYTHONPATH=farm.folder / "limited")
    assert peer.wait() != 0
    assert "can't start new thread. Raise `ulimit -u`" in peer.err


def test_a_worker_that_cannot_be_started_leaves_no_descriptor_open(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "no more processes")

    monkeypatch.setattr(os, "posix_spawn", refuse)
    before = set(os.listdir("/dev/fd"))
    with pytest.raises(OSError, match="no more processes"):
        spawning.WorkerProcess(
            Member(bytes(16), "", "", (), 0), spawning.worker_environment(1, 1), shared=True
        )
    assert set(os.listdir("/dev/fd")) <= before


def test_calls_that_flood_the_log_and_crash_share_one_allowance(farm):
    farm.write("""
    def f(x):
        sys.stderr.write(("z" * 99 + "\\n") * 90_000)
        print("last words of", x, flush=True)
        os._exit(1)

    with swimpool.Pool() as pool:
        list(pool.options(errors="return").map(f, range(2)))
    """)
    peer = farm.start()
    farm.finish([peer])
    assert len(peer.err) < prints.HEAD_BYTES + (256 << 10)
    assert [peer.err.count(f"last words of {x}\n") for x in range(2)] == [3, 3]


def test_after_a_flood_and_a_crash_a_quiet_call_is_heard_again(monkeypatch):
    now, log = [0.0], bytearray()
    monkeypatch.setattr(prints.time, "monotonic", lambda: now[0])
    printed = prints.CallPrints(log.extend)
    for _ in range(1000):
        for _ in range(200 if not log else 2):
            printed.feed((b"z" * 99 + b"\n") * 500)
        printed.end_worker(last=False)
    assert len(log) < prints.HEAD_BYTES + 1000 * (prints.LEAST_TAIL_BYTES + 100) + (64 << 10)
    now[0] += 1
    printed.feed(b"step 1\n")
    assert log.endswith(b"step 1\n")
