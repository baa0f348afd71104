"""What a user sees on stderr while a run goes on."""

import contextlib
import os
import pty
import re
import select
import sys

import pytest

from tests.farm import wait_for

SWEEP = """
def f(x):
    hold("go" if x == 3 else "begin")
    return x

with swimpool.Pool(1) as pool:
    for x in pool.map(f, range(4)):
        print("result", x)
"""


def screen(raw):
    """The lines that a terminal shows after these bytes."""
    lines = []
    for line in re.sub(r"\x1b\[[0-9;]*m", "", raw.decode()).split("\r\n"):
        shown, at = "", 0
        for piece in re.split(r"(\r|\x1b\[K)", line):
            if piece == "\r":
                at = 0
            elif piece == "\x1b[K":
                shown = shown[:at]
            else:
                shown, at = shown[:at] + piece + shown[at + len(piece) :], at + len(piece)
        lines.append(shown.rstrip())
    return lines


@pytest.mark.parametrize("shared", [False, True])
def test_a_terminal_shows_a_bar_that_leaves_no_trace(farm, shared):
    farm.write(SWEEP)
    master, slave = pty.openpty()
    attach = f'exec "$0" sweep.py <>{os.ttyname(slave)} >&0 2>&0'  # as its controlling terminal
    run = farm.run if shared else None
    peer = farm.spawn("bash", "-c", attach, sys.executable, SWIMPOOL_RUN=run, TERM="xterm")
    raw = bytearray()

    def shown():
        with contextlib.suppress(OSError):
            while select.select([master], [], [], 0)[0]:
                raw.extend(os.read(master, 4096))
        return [line for line in screen(bytes(raw)) if not line.startswith("swimpool:")]

    try:
        wait_for(lambda: "0/4 calls" in shown()[-1])
        farm.open("begin")  # the script now prints where the bar is
        wait_for(lambda: "3/4 calls" in shown()[-1])
        assert "━" in shown()[-1]
        farm.open("go")
        assert peer.wait() == 0
        assert shown() == ["result 0", "result 1", "result 2", "result 3", ""]
    finally:
        os.close(master)
        os.close(slave)


@pytest.mark.parametrize(("progress", "lines"), [(None, True), ("0", False)])
def test_a_batch_log_gets_plain_lines_unless_they_are_off(farm, progress, lines):
    farm.write("import swimpool.script.progress as p; p.FIRST_LINE_S = 0.1" + SWEEP)
    farm.open("begin")
    peer = farm.start(SWIMPOOL_PROGRESS=progress)
    if lines:
        peer.says("swimpool: 3/4 calls, ")
    else:
        wait_for(lambda: "result 2" in peer.out)
        farm.wait_until_synced()
    farm.open("go")
    farm.finish([peer])
    assert (" calls" in peer.err) == lines
    assert "\x1b" not in peer.err
    assert "\r" not in peer.err


@pytest.mark.parametrize("forward", [False, True])
def test_what_calls_print_stays_in_their_log_in_whole_lines(farm, forward):
    farm.write(f"""
    def f(x):
        note(x)
        print("call", end=" ", flush=True)
        hold("go")
        print(x, "on", os.getpgrp())

    with swimpool.Pool(forward_output={forward}) as pool:
        list(pool.map(f, range(4)))
        hold("end")
    """)
    peers = farm.start_many(2, SWIMPOOL_MAX_WORKERS=2)
    seed = farm.seed()
    [other] = [peer for peer in peers if peer is not seed]
    notes = farm.wait_for_notes(4)
    farm.open("go")
    for note in notes:
        line = f"call {note.what} on {note.element}\n"
        (seed if note.element == seed.pid else other).says(line)
        if forward:
            assert re.search(rf"^\[\w{{6}} on \S+\] {line}", seed.says(line).err, re.M)
    farm.open("end")
    assert farm.finish(peers) == seed.out == other.out == ""
    assert (f"on {other.pid}" in seed.err) == forward


@pytest.mark.slow
def test_idle_peers_leave_a_straggler_but_not_the_seed_or_its_last_heir(farm):
    farm.write("""
    def straggler():
        note("straggler")
        hold("go")

    with swimpool.Pool() as pool:
        print(pool.submit(straggler).result())
    """)
    seed = farm.start(SWIMPOOL_IDLE_TIMEOUT=2).joined()
    farm.wait_for_notes(1)
    idle = [farm.start(SWIMPOOL_IDLE_TIMEOUT=2) for _ in range(20)]
    wait_for(lambda: sum(peer.alive for peer in idle) == 1)
    [heir] = [peer for peer in idle if peer.alive]
    assert all(p.wait() == 0 and "nothing to do" in p.err for p in idle if p is not heir)
    seed.kill()
    farm.open("go")
    assert farm.finish([heir]) == "None\n"


@pytest.mark.slow
def test_short_pauses_between_generations_do_not_empty_the_farm(farm):
    farm.write("""
    def f(generation):
        note(generation)
        while open("calls.log").read().count(f" {generation}\\n") < 4:
            time.sleep(0.02)

    with swimpool.Pool(idle_timeout=8) as pool:
        for generation in range(10):
            list(pool.map(f, [generation] * 4))
            time.sleep(1)
    """)
    peers = farm.start_many(4)
    farm.finish(peers)
    assert {n.element for n in farm.notes() if n.what == "9"} == {peer.pid for peer in peers}
