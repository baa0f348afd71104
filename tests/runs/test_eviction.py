"""Warning signals make an eviction cheap, and never change the output."""

import os
import signal
from signal import SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP

import pytest

from tests.farm import wait_for

SWEEP = """
import subprocess

def f(x):
    note(x)
    # The signals reach this child too, and its death must not count as the call's failure.
    subprocess.run(["sh", "-c", "until [ -e go.gate ]; do sleep 0.05; done"], check=True)
    return x * x

with swimpool.Pool() as pool:
    print(list(pool.map(f, range(6))))
"""
PLAIN_SWEEP = """
def f(x):
    note(x)
    hold("go")
    return x * x

with swimpool.Pool() as pool:
    print(list(pool.map(f, range(6))))
"""
ANSWER = "[0, 1, 4, 9, 16, 25]\n"

KILLS = {
    "slurm time limit, pbs, torque, htcondor": [SIGTERM],
    "slurm preemption": [SIGCONT, SIGTERM],
    "lsf kill": [SIGINT, SIGTERM],
    "lsf run limit, grid engine -notify": [signal.SIGUSR2],
    "grid engine s_cpu": [signal.SIGXCPU],
    "flux time limit": [SIGALRM],
    "ssh hang-up": [SIGHUP],
}


@pytest.mark.parametrize("sequence", KILLS.values(), ids=KILLS)
def test_a_warned_seed_and_a_warned_peer_leave_by_themselves(farm, sequence):
    farm.write(SWEEP)
    seed = farm.start().joined()
    other = farm.start()
    farm.wait_for_notes(2)
    for victim in (other, seed):
        for number in sequence:
            victim.signal(number)
        wait_for(lambda: not victim.processes(), "the element to leave")  # noqa: B023
    assert other.wait() == 0
    assert -seed.wait() in sequence
    assert "has left" in seed.err
    farm.open("go")
    assert farm.finish([farm.start()]) == ANSWER


def test_suspensions_with_and_without_notice_change_nothing(farm):
    farm.write(PLAIN_SWEEP)
    peers = farm.start_many(2)
    farm.wait_for_notes(2)
    for sequence in ([SIGTSTP, SIGSTOP, SIGCONT], [signal.SIGUSR1, SIGSTOP, SIGCONT]):
        for peer in peers:
            for number in sequence:
                peer.signal(number)
    farm.open("go")
    assert farm.finish(peers) == ANSWER
    assert set(farm.runs().values()) == {1}


def test_a_soft_limit_and_then_the_hard_one(farm):
    farm.write(PLAIN_SWEEP)
    farm.start_many(2)
    farm.wait_for_notes(2)
    seed = farm.seed()
    seed.signal(signal.SIGUSR1)
    seed.signal(SIGKILL)
    seed.wait()
    farm.open("go")
    assert farm.finish() == ANSWER


def test_a_script_that_exits_cleanly_on_sigterm_has_not_finished_the_run(farm):
    farm.write("signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))" + SWEEP)
    seed = farm.start()
    farm.wait_for_notes(1)
    seed.process.terminate()  # the script alone
    assert seed.wait() == 0
    assert not (farm.run / "stdout").exists()
    farm.open("go")
    assert farm.finish([farm.start()]) == ANSWER


@pytest.mark.slow
def test_twenty_evictions_count_for_nothing_against_a_call(farm):
    farm.write("""
    def f():
        note("call")
        hold("go")
        return "done"

    print(swimpool.Pool().submit(f).result())
    """)
    peers = {peer.pid: peer for peer in farm.start_many(2)}
    for evictions in range(1, 21):
        holder = peers.pop(farm.wait_for_notes(evictions)[-1].element)
        holder.signal(SIGTERM)
        holder.wait()
        peers |= {(peer := farm.start()).pid: peer}
    farm.wait_for_notes(21)
    farm.open("go")
    assert farm.finish() == "done\n"
    assert not any(state.starts or state.crashes for state in farm.ledger().jobs.values())


def test_a_death_marks_the_running_call_and_not_the_200_that_were_queued(farm):
    farm.write("""
    def f(x):
        note(x)
        hold("go")

    list(swimpool.Pool().map(f, range(201)))
    """)
    peer = farm.start()

    def suspects():
        spans = [span for state in farm.ledger().jobs.values() for span in state.with_history()]
        return [(span.start, span.stop) for span in spans]

    farm.wait_for_notes(1)
    wait_for(suspects, "the long call's start to be recorded")
    peer.kill()
    assert suspects() == [(0, 1)]
    assert farm.ledger().pending_calls == 201


def test_holding_the_gil_makes_nobody_a_suspect(farm):
    farm.write("""
    import ctypes

    def hog(gate):
        note(gate)
        # A PyDLL keeps the GIL, and opening a FIFO blocks until the test opens it too.
        return ctypes.PyDLL(None).open(f"{gate}.fifo".encode(), os.O_RDONLY) > 0

    with swimpool.Pool() as pool:
        future = pool.submit(hog, "call")
        while not is_open("script"):
            time.sleep(0.02)
        print(hog("script"), future.result())
    """)
    fifos = [farm.folder / f"{name}.fifo" for name in ("call", "script")]
    for fifo in fifos:
        os.mkfifo(fifo)
    peers = farm.start_many(2)
    farm.wait_for_notes(1)
    farm.open("script")
    farm.wait_for_notes(2)
    # Stopped peers are the clock: by the time each is given up, a failure timeout has passed.
    seed = farm.seed()
    for timeouts in (1, 2):
        clock = farm.start()
        wait_for(lambda: len(farm.ledger().hosts) == len(farm.elements), "the seed to hear of it")
        clock.signal(SIGSTOP)
        wait_for(lambda: seed.err.count("is lost") == timeouts)  # noqa: B023
    for fifo in fifos:
        fifo.write_bytes(b"")
    assert farm.finish(peers) == "True True\n"
    assert farm.runs() == {"call": 1, "script": 1}
    assert (seed.term, seed.err.count("is lost")) == (1, 2)
