"""Runs that meet by multicast DNS, on bridged hosts with no shared run directory."""

import subprocess

from swimpool.ipc.inquiry import inquire
from tests.farm import wait_for
from tests.rigs.harness import in_rig
from tests.runs.test_no_directory import ANSWER, SECRET, SWEEP

pytestmark = in_rig("hosts", RIG_HOSTS="4")


def start(farm, host, name="sweep", secret=SECRET, **variables):
    run = {"SWIMPOOL_RUN": f"mdns://{name}", "SWIMPOOL_SECRET": secret}
    return farm.start(under=["on-host", host], **run, **variables)


def test_starters_choose_one_seed_and_killing_each_in_turn_loses_nothing(farm, monkeypatch):
    monkeypatch.setenv("SWIMPOOL_SECRET", SECRET)
    farm.write(SWEEP)
    peers = [start(farm, host) for host in (1, 2, 3, 4)]

    def seed_of_all():
        summary = inquire("mdns://sweep")
        return summary and len(summary.peers) == 4 and summary

    wait_for(seed_of_all)
    farm.open("begin")
    wait_for(lambda: sum(int(x) >= 20 for x in farm.runs()) >= 4)
    for host in (1, 2, 3, 4):
        [seed] = [peer.member for peer in wait_for(seed_of_all).peers if peer.role == "seed"]
        next(peer for peer in peers if f"peer {seed} works" in peer.err).kill()
        peers.append(start(farm, host).joined())
    farm.open("go")
    survivors = [peer for peer in peers if peer.alive]
    assert [peer.wait() for peer in survivors] == [0] * 4
    assert [peer.out for peer in survivors].count(ANSWER) == 1
    assert [farm.runs()[str(x)] for x in range(20)] == [1] * 20


def test_two_runs_on_one_network_do_not_mix_and_a_wrong_secret_is_refused(farm):
    farm.write("""
    def f(x, name):
        note(f"{name} {os.environ['NAME']} {x}")
        hold("go")
        return name

    print(set(swimpool.Pool().map(f, range(4), [os.environ["NAME"]] * 4)))
    """)
    runs = {name: [start(farm, host, name, NAME=name) for host in (1, 2)] for name in "ab"}
    wait_for(lambda: len({note.element for note in farm.notes()}) == 4)
    wrong = start(farm, 3, "a", secret="another secret of fair length", NAME="wrong")
    assert wrong.wait() == 1
    assert "SWIMPOOL_SECRET differs" in wrong.err
    farm.open("go")
    for name, peers in runs.items():
        assert [peer.wait() for peer in peers] == [0, 0]
        assert "".join(peer.out for peer in peers) == f"{{'{name}'}}\n"
    assert set(farm.runs()) == {f"{name} {name} {x}" for name in "ab" for x in range(4)}


def test_halves_that_began_apart_or_were_split_become_one_run(farm, monkeypatch):
    monkeypatch.setenv("SWIMPOOL_SECRET", SECRET)
    farm.write(SWEEP)
    subprocess.run(["net-split", "1", "2"], check=True)
    peers = [start(farm, host) for host in (1, 2, 3, 4)]

    def seeds():
        offices = (p.err.count("is the seed (") - p.err.count("is the seed now") for p in peers)
        return sum(offices)

    def heal():
        wait_for(lambda: seeds() == 2, "each half to have a seed")
        subprocess.run(["net-heal"], check=True)
        wait_for(lambda: seeds() == 1, "one of them to step down")

    for peer in peers:
        peer.joined()
    heal()
    farm.open("begin")
    wait_for(lambda: len({note.element for note in farm.notes() if int(note.what) >= 20}) == 4)
    subprocess.run(["net-split", "1", "2"], check=True)
    heal()
    wait_for(lambda: (summary := inquire("mdns://sweep")) and len(summary.peers) == 4)
    farm.open("go")
    assert [peer.wait() for peer in peers] == [0] * 4
    assert [peer.out for peer in peers].count(ANSWER) == 1
