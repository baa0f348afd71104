"""Runs with no shared folder, whose peers meet at listed ports. Replicas keep the ledger."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from swimpool.ipc.inquiry import inquire
from tests.farm import wait_for

SECRET = "correct horse battery staple"
SWEEP = """
def f(x):
    note(x)
    hold("go" if x >= 20 else "begin")
    return x * x

with swimpool.Pool() as pool:
    print(sum(pool.map(f, range(20))))
    print(sum(pool.map(f, range(20, 40))))
    pool.output("answer.txt").write_text("42")
"""
ANSWER = f"{sum(x * x for x in range(20))}\n{sum(x * x for x in range(20, 40))}\n"


class Listed:
    """Starts peers that listen on fixed ports, each on a loopback address of its own."""

    def __init__(self, farm, count=6):
        self.farm = farm
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.places = [f"127.77.{port % 250}.{host}:{port}" for host in range(1, count + 1)]
        self.unused = iter(self.places)

    def start(self, secret=SECRET):
        return self.farm.start(
            SWIMPOOL_RUN=None,
            SWIMPOOL_SECRET=secret,
            SWIMPOOL_JOIN=",".join(self.places),
            SWIMPOOL_BIND=next(self.unused),
        )


def seed_of(peers, count):
    """Waits for a live seed of so many. Slow starters may each have led for a moment."""

    def find():
        summary = inquire("mdns://swimpool")
        members = summary.peers if summary and len(summary.peers) == count else ()
        names = [f"peer {each.member} works" for each in members if each.role == "seed"]
        return next((p for p in peers if p.alive and any(name in p.err for name in names)), None)

    return wait_for(find, f"a seed of {count} peers")


@pytest.fixture
def listed(farm, monkeypatch):
    farm.write(SWEEP)
    listed = Listed(farm)
    monkeypatch.setenv("SWIMPOOL_SECRET", SECRET)
    monkeypatch.setenv("SWIMPOOL_JOIN", ",".join(listed.places))
    return listed


@pytest.mark.slow
def test_every_first_peer_is_replaced_and_no_result_is_lost(farm, listed):
    peers = [listed.start().joined() for _ in range(3)]
    farm.open("begin")
    wait_for(lambda: sum(int(x) >= 20 for x in farm.runs()) == 3)
    for _ in range(3):
        seed_of(peers, 3).kill()
        seed_of(peers, 2)
        peers.append(listed.start().joined())
    farm.open("go")
    survivors = [peer for peer in peers if peer.alive]
    assert survivors == peers[3:]
    assert [peer.wait() for peer in survivors] == [0, 0, 0]
    assert "".join(peer.out for peer in survivors) == ANSWER
    assert [farm.runs()[str(x)] for x in range(20)] == [1] * 20
    assert (farm.folder / "answer.txt").read_text() == "42"
    assert not list(farm.folder.glob(".swimpool*"))


def test_a_peer_with_the_wrong_secret_is_told_why_and_the_run_goes_on(farm, listed):
    seed = listed.start().joined()
    wrong = listed.start(secret="another secret of fair length")
    assert (wrong.wait(), wrong.out) == (1, "")
    assert "SWIMPOOL_SECRET differs" in wrong.err
    farm.open("begin")
    farm.open("go")
    assert (seed.wait(), seed.out) == (0, ANSWER)
    assert {note.element for note in farm.notes()} == {seed.pid}


def test_the_secret_is_in_no_command_line_or_log(farm, listed):
    seed = listed.start().joined()
    farm.wait_for_notes(1)
    assert not any(SECRET in " ".join(process.cmdline()) for process in seed.processes())
    assert SECRET not in seed.err


def test_the_run_can_be_asked_how_it_stands_and_to_stop(farm, listed):
    peers = [listed.start().joined() for _ in range(2)]
    farm.wait_for_notes(2)
    summary = inquire("mdns://swimpool")
    assert (summary.done, summary.pending, len(summary.peers)) == (0, 20, 2)
    assert inquire("mdns://swimpool", stop=True)
    assert [(peer.wait(), peer.out) for peer in peers] == [(0, "")] * 2
    assert all("was stopped" in peer.err for peer in peers)
    assert inquire("mdns://swimpool") is None


def test_swimpool_secret_prints_a_new_good_one_each_time():
    command = [Path(sys.executable).with_name("swimpool"), "secret"]
    first, second = (subprocess.check_output(command, text=True).strip() for _ in range(2))
    assert first != second
    assert len(bytes.fromhex(first)) == 32
