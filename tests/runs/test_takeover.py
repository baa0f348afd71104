"""Any peer may die or be suspended, the seed too, and so may all of them at once."""

import signal

import pytest

from tests.farm import wait_for

# Calls 0 to 19 are over at once, whoever has them. Each peer then stays in one of the others.
SWEEP = """
def quick(x):
    note(x)
    return x * x

def slow(x):
    note(x)
    hold("go")
    return x * x

try:
    with swimpool.Pool() as pool:
        note("begun", "script")
        print("first", sum(pool.map(quick, range(20))))
        print("second", sum(pool.map(slow, range(20, 60))))
        pool.output("answer.txt").write_text(str(os.getpid()))
except KeyboardInterrupt:
    print("interrupted")
"""
ANSWER = f"first {sum(x * x for x in range(20))}\nsecond {sum(x * x for x in range(20, 60))}\n"


def running(farm, peers):
    """Waits until each of the peers is in a slow call, and returns those calls."""

    def calls():
        found = {note.element: note.what for note in farm.notes() if int(note.what) >= 20}
        return all(peer.pid in found for peer in peers) and [found[peer.pid] for peer in peers]

    return wait_for(calls, "every peer to be in a slow call")


def is_safe(farm):
    """The ledger is in order, so the quick calls' results are on disk before the slow job."""
    wait_for(lambda: farm.ledger().pending_calls == 40, "the slow job to be in the ledger")


def repeated(farm):
    assert set(farm.runs()) == set(map(str, range(60)))
    return sorted(x for x, count in farm.runs().items() for _ in range(count - 1))


def test_when_three_of_five_are_killed_only_their_running_calls_run_again(farm):
    farm.write(SWEEP)
    peers = farm.start_many(5)
    victims = [peer for peer in peers if peer is not farm.seed()][:3]
    running(farm, peers)
    lost = running(farm, victims)
    for victim in victims:
        victim.signal(signal.SIGKILL)
    wait_for(lambda: farm.seed().err.count("is lost") == 3)
    farm.open("go")
    assert farm.finish([peer for peer in peers if peer not in victims]) == ANSWER
    assert repeated(farm) == sorted(lost)


def test_three_seeds_in_a_row_die_and_there_is_one_complete_output(farm):
    farm.write(SWEEP)
    peers = farm.start_many(5)
    running(farm, peers)
    is_safe(farm)
    lost, term = [], 0
    for deaths, number in enumerate((signal.SIGKILL, signal.SIGINT, signal.SIGTERM), 1):
        seed = farm.seed(after=term)
        term = seed.term
        farm.wait_for_notes(deaths, "script")
        lost += running(farm, [seed])
        seed.signal(number)
        seed.wait()
    last = farm.seed(after=term)
    farm.open("go")
    assert farm.finish() == last.out == ANSWER
    assert [peer for peer in peers if "second" in peer.out] == [last]
    assert (farm.run / "answer.txt").read_text() == str(last.pid)
    assert repeated(farm) == sorted(lost)
    assert "the ledger has 20 results, and 40 to go" in last.err
    assert not any("warning" in peer.err for peer in peers)


def test_the_others_work_on_while_there_is_no_seed(farm):
    farm.write(SWEEP)
    seed = farm.start().joined()
    other = farm.start()
    running(farm, [seed, other])
    seed.signal(signal.SIGSTOP)
    farm.open("go")
    wait_for(lambda: sum(note.element == other.pid for note in farm.notes()) > 10 or other.term)
    assert not other.term
    assert farm.finish([other]) == ANSWER


def test_the_seed_and_all_its_heirs_die_together(farm):
    farm.write(SWEEP)
    doomed = [farm.start().joined() for _ in range(3)]  # the first to come stay the heirs
    survivor = farm.start()
    running(farm, [survivor])
    lost = running(farm, doomed)
    is_safe(farm)
    for peer in doomed:
        peer.signal(signal.SIGKILL)
    survivor.says("is the seed")
    farm.open("go")
    assert farm.finish([survivor]) == survivor.out == ANSWER
    assert repeated(farm) == sorted(lost)


def test_all_peers_die_together_and_one_starts_later(farm):
    farm.write(SWEEP)
    peers = farm.start_many(3)
    lost = running(farm, peers)
    is_safe(farm)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for peer in peers:
            peer.signal(number)
    for peer in peers:
        peer.wait()
    farm.open("go")
    assert farm.finish([farm.start()]) == ANSWER
    assert repeated(farm) == sorted(lost)


def test_elements_that_never_overlap_and_are_each_killed_finish_the_run(farm):
    farm.write("""
    made = []

    def f(x):
        note(x)
        made.append(x)
        if len(made) > 3:
            note("stuck", "stuck")
            hold("never")
        return x

    with swimpool.Pool() as pool:
        print(sum(pool.map(f, range(10))))
    """)
    while True:
        peer = farm.start()
        stuck = len(farm.notes("stuck"))
        wait_for(lambda: len(farm.notes("stuck")) > stuck or not peer.alive)  # noqa: B023
        if not peer.alive:
            break
        assert len(farm.elements) < 12
        peer.kill()
    assert (peer.wait(), peer.out) == (0, "45\n")
    assert len(farm.elements) >= 4


@pytest.mark.slow
def test_stopped_peers_lose_their_calls_and_change_nothing_when_they_wake(farm):
    farm.write(SWEEP)
    peers = farm.start_many(5)
    running(farm, peers)
    seed = farm.seed()
    stopped = [seed, next(peer for peer in peers if peer is not seed)]
    lost = running(farm, stopped)
    for peer in stopped:
        peer.signal(signal.SIGSTOP)
    farm.open("go")
    assert farm.finish([peer for peer in peers if peer not in stopped]) == ANSWER
    assert set(lost) <= set(repeated(farm))
    before = {path: path.read_bytes() for path in farm.run.iterdir() if path.is_file()}

    for peer in stopped:
        peer.signal(signal.SIGCONT)
    assert farm.finish(stopped) == ANSWER
    assert {path: path.read_bytes() for path in farm.run.iterdir() if path.is_file()} == before
    assert not any("second" in peer.out for peer in stopped)


@pytest.mark.slow
def test_a_peer_then_the_seed_then_everyone_is_stopped_and_all_rejoin(farm):
    farm.write("""
    def f(x):
        note(x)
        hold(f"go{x // 3}")
        return x, os.urandom(8).hex()

    with swimpool.Pool() as pool:
        for first in (0, 3):
            print(*pool.map(f, range(first, first + 3)), sep="\\n")
    """)
    peers = farm.start_many(3)
    farm.wait_for_notes(3)
    seed = farm.seed()
    other = next(peer for peer in peers if peer is not seed)
    other.signal(signal.SIGSTOP)
    seed.says("is lost")
    other.signal(signal.SIGCONT)
    seed.signal(signal.SIGSTOP)
    farm.seed(after=1)
    seed.signal(signal.SIGCONT)
    seed.says("another peer is the seed now")

    for peer in peers:
        peer.signal(signal.SIGSTOP)
    newcomer = farm.start().says("is the seed")  # so the lease and every timeout have run out
    newcomer.kill()
    for peer in peers:
        peer.signal(signal.SIGCONT)
    farm.open("go0")
    wait_for(lambda: len({n.element for n in farm.notes() if int(n.what) >= 3}) == 3, "all three")
    farm.open("go1")
    output = farm.finish(peers)
    assert [line[1] for line in output.splitlines()] == list("012345")
    assert [peer.out for peer in peers if peer.out] == [output]


def test_a_deposed_seed_that_is_the_last_peer_carries_its_script_on(farm):
    farm.write(SWEEP)
    seed = farm.start().joined()
    heir = farm.start()
    running(farm, [seed, heir])
    seed.signal(signal.SIGSTOP)
    heir.says("is the seed")
    seed.signal(signal.SIGCONT)
    seed.says("another peer is the seed now")
    heir.kill()
    farm.open("go")
    assert farm.finish([seed]) == seed.out == ANSWER
    assert [note.element for note in farm.notes("script")].count(seed.pid) == 1


@pytest.mark.parametrize("victim", ["script", "swimpool.peer"])
def test_a_seed_that_loses_one_of_its_processes_is_replaced(farm, victim):
    farm.write(SWEEP)
    seed = farm.start().joined()
    heir = farm.start()
    running(farm, [seed, heir])
    if victim == "script":
        seed.process.kill()
    else:
        next(p for p in seed.processes() if victim in " ".join(p.cmdline())).kill()
    assert seed.wait() == (-signal.SIGKILL if victim == "script" else 75)
    wait_for(lambda: not seed.processes(), "the rest of the element to go")
    farm.open("go")
    assert farm.finish() == heir.out == ANSWER
