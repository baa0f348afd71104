"""Times what each fault costs, with real peers on this machine.

With --mdns it times runs with no shared folder, on the bridged hosts of a rig. That needs root.
"""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

import click
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from swimpool.discovery.addresses import choose_binding
from swimpool.discovery.mdns import Mdns
from swimpool.p2p.swim.settings import Settings, suspicion_timeout_s
from swimpool.p2p.wire import Member
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.summary import read_summary
from tests.clusters.hosts import on, sh
from tests.clusters.scratch import scratch_farm
from tests.farm import Element, Farm, wait_for
from tests.rigs.harness import FOLDER, rigs_around

Figure = tuple[str, float | None, float]  # what was timed, its target and its value, in seconds

CALL_S = 0.05
GIL_TIMEOUTS = 10
HOSTS = 4

BUSY = f"""
def f(x):
    note(x)
    if not is_open("go"):
        time.sleep({CALL_S})

with swimpool.Pool() as pool:
    note("begun", "script")
    print(len(list(pool.map(f, range(3000)))))
"""
ONE_EACH = """
def f(x):
    note(x)
    hold(os.getpgrp())

with swimpool.Pool() as pool:
    print(len(list(pool.map(f, range(5)))))
"""
HOG = """
import ctypes

def hog(who):
    note(who)
    ctypes.PyDLL(None).sleep(int(sys.argv[1]))  # a PyDLL keeps the GIL

with swimpool.Pool() as pool:
    hold("go")
    futures = [pool.submit(hog, number) for number in range(3)]
    time.sleep(1)
    hog("script")
"""
HANG = """
import ctypes, subprocess

def hang():
    note(subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
    ctypes.PyDLL(None).sleep(100)

with swimpool.Pool() as pool:
    pool.options(timeout=1).submit(hang).exception()
    hold("go")
"""


def first_call_at(farm: Farm, peer: Element) -> float:
    def first() -> float | None:
        return next((note.time for note in farm.notes() if note.element == peer.pid), None)

    return wait_for(first, "a peer's first call")


def working(farm: Farm, script: str, count: int) -> list[Element]:
    """Starts peers, and returns them when all are at work, the seed first."""
    farm.write(script)
    peers = farm.start_many(count)
    for peer in peers:
        first_call_at(farm, peer)
    return sorted(peers, key=lambda peer: -peer.term)


def staggered(farm: Farm) -> Iterator[Figure]:
    farm.write(BUSY)
    started_at = {}
    for _ in range(6):
        now = time.time()
        started_at[farm.start()] = now
        time.sleep(0.5)
    for peer, at in started_at.items():
        yield "six peers, 0.5 s apart: start to first call", None, first_call_at(farm, peer) - at
    farm.open("go")
    assert farm.finish() == "3000\n" and set(farm.runs().values()) == {1}

    began = time.time()
    late = farm.start()
    assert (late.process.wait(), late.out) == (0, "")
    yield "a late element: start to exit", 2, time.time() - began


def rerun_s(farm: Farm, victims: slice, number: signal.Signals) -> float:
    """From the signal until the last of the victims' calls has begun on an idle survivor."""
    peers = working(farm, ONE_EACH, 5)
    for survivor in set(peers) - set(peers[victims]):
        farm.open(survivor.pid)
    time.sleep(0.5)
    began = time.time()
    for victim in peers[victims]:
        victim.signal(number)
    return farm.wait_for_notes(5 + len(peers[victims]))[-1].time - began


def killed(farm: Farm) -> Iterator[Figure]:
    seconds = rerun_s(farm, slice(2, 5), signal.SIGKILL)
    yield "three of five get SIGKILL: their calls run again", 2, seconds


def stopped(farm: Farm) -> Iterator[Figure]:
    seconds = rerun_s(farm, slice(0, 2), signal.SIGSTOP)
    yield "the seed and another get SIGSTOP: their calls run again", 15, seconds


def takeovers(farm: Farm) -> Iterator[Figure]:
    working(farm, BUSY, 5)
    for deaths, number in enumerate((signal.SIGKILL, signal.SIGINT, signal.SIGTERM), 1):
        seed, began = farm.seed(), time.time()
        seed.signal(number)
        begun = farm.wait_for_notes(deaths + 1, "script")[deaths]
        yield f"the seed gets {number.name}: the next script runs", 3, begun.time - began
        seed.wait()
        time.sleep(1)
        pauses = [pause_s(farm, peer, began) for peer in farm.elements if peer.alive]
        yield "a takeover: the other peers' longest pause", None, max(pauses)


def pause_s(farm: Farm, peer: Element, since: float) -> float:
    starts = [*(note.time for note in farm.notes() if note.element == peer.pid), time.time()]
    return max(end - start - CALL_S for start, end in pairwise(starts) if end > since)


def evicted(farm: Farm) -> Iterator[Figure]:
    seed, other, _ = working(farm, ONE_EACH, 3)
    for peer in (other, seed):
        began = time.time()
        peer.signal(signal.SIGTERM)
        wait_for(lambda: not peer.processes(), "its processes to go")  # noqa: B023
        yield "an eviction: all its processes are gone", 1, time.time() - began


def timed_out(farm: Farm) -> Iterator[Figure]:
    working(farm, HANG, 1)
    [began] = farm.notes()
    child = psutil.Process(int(began.what))
    family = (child, child.parent())
    wait_for(lambda: not any(process.is_running() for process in family), "the call to go")
    what = "a timeout passes: a call in C and its child are gone"
    yield what, 1, time.time() - began.time - 1


def one_at_a_time(farm: Farm) -> Iterator[Figure]:
    [peer] = working(farm, BUSY, 1)
    for _ in range(2):
        peer.kill()
        began = time.time()
        peer = farm.start()
        yield (
            "the next element of a %1 array: start to first call",
            2,
            first_call_at(farm, peer) - began,
        )


def by_mdns(farm: Farm) -> list[Element]:
    farm.write(BUSY)
    run = {"SWIMPOOL_RUN": f"mdns://{farm.folder.name}", "SWIMPOOL_SECRET": os.urandom(16).hex()}
    return [farm.start(under=on(host), **run) for host in range(1, HOSTS + 1)]


def seeds(peers: list[Element]) -> int:
    return sum(p.err.count("is the seed (") - p.err.count("is the seed now") for p in peers)


def simultaneous(farm: Farm) -> Iterator[Figure]:
    heard_at: list[float] = []
    watcher = Member(os.urandom(8), "hub", "", choose_binding(None).advertise, 0)
    mdns = Mdns(farm.folder.name, watcher, lambda _: heard_at.append(time.time()))
    began = time.time()
    peers = by_mdns(farm)
    wait_for(lambda: all(" works with " in p.err for p in peers) and seeds(peers) == 1, "one seed")
    yield "four start at once: all follow one seed", 5, time.time() - began
    yield "  of which loading Python, on this machine's few CPUs", None, max(heard_at) - began
    mdns.leave()
    assert [peer.term for peer in peers].count(0) == HOSTS - 1, "two scripts began"

    time.sleep(1)
    seed, began = farm.seed(), time.time()
    seed.kill()
    begun = farm.wait_for_notes(2, "script")[1]
    yield "the seed gets SIGKILL: the next script runs", 3, begun.time - began


def healed(farm: Farm) -> Iterator[Figure]:
    sh("net-split", 1, 2)
    peers = by_mdns(farm)
    for what in ("halves that began apart", "halves of a split run"):
        wait_for(lambda: seeds(peers) == 2, "each half to have a seed")
        time.sleep(1)
        sh("net-heal")
        began = time.time()
        wait_for(lambda: seeds(peers) == 1, "one to step down")
        yield f"{what} can meet: one seed", None, time.time() - began
        time.sleep(2)
        sh("net-split", 1, 2)
    sh("net-heal")


def gil_held() -> str:
    """Nearly all of this is sleep, so it runs beside the rest."""
    seconds = round(GIL_TIMEOUTS * (Settings().period_s + suspicion_timeout_s(Settings(), 3)))
    with scratch_farm() as farm:
        farm.write(HOG)
        peers = [farm.start(seconds) for _ in range(3)]
        for peer in peers:
            peer.joined()
        farm.open("go")
        directory, suspects = RunDirectory(str(farm.run), Files(print)), set()
        while any(peer.alive for peer in peers):
            if summary := read_summary(directory, 1):
                suspects |= {peer.member.id for peer in summary.peers if peer.suspect}
            time.sleep(0.2)
        farm.finish(peers)
        lost = sum(peer.err.count("is lost") for peer in peers)
        terms, repeats = max(peer.term for peer in peers), len(farm.notes()) - len(farm.runs())
    return (
        f"The script and every worker held the GIL for {seconds} s ({GIL_TIMEOUTS} failure "
        f"timeouts):\n{len(suspects)} peers suspected, {lost} lost, {terms - 1} takeovers, "
        f"{repeats} calls repeated."
    )


def measure(trials: Iterable[Callable[[Farm], Iterator[Figure]]], repeats: int) -> None:
    click.echo(f"{'seconds':58} median    max  target  samples")
    for trial in trials:
        samples = defaultdict(list)
        for _ in range(repeats):
            with scratch_farm() as farm:
                for what, target_s, seconds in trial(farm):
                    samples[what, target_s].append(seconds)
        for (what, target_s), values in samples.items():
            missed = "  missed" if target_s and max(values) > target_s else ""
            figures = f"{median(values):6.2f} {max(values):6.2f} {target_s or '':>7}"
            click.echo(f"{what:58} {figures} {len(values):8}{missed}")


@click.command(help=__doc__)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--mdns", is_flag=True, help="Time the runs with no shared folder.")
def main(repeats: int, mdns: bool) -> None:
    if mdns:
        os.environ.pop("SWIMPOOL_BIND", None)
        if "hosts" not in rigs_around():
            rig = str(FOLDER / "hosts.sh")
            os.execve(
                rig, [rig, sys.executable, *sys.argv], {**os.environ, "RIG_HOSTS": f"{HOSTS}"}
            )
        measure((simultaneous, healed), repeats)
        return
    os.environ["SWIMPOOL_BIND"] = "127.0.0.1"
    with ThreadPoolExecutor(1) as beside:
        gil = beside.submit(gil_held)
        time.sleep(2)  # for its peers to start
        trials = staggered, killed, takeovers, stopped, evicted, one_at_a_time, timed_out
        measure(trials, repeats)
        click.echo(gil.result())


if __name__ == "__main__":
    main()
