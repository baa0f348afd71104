"""Times what each fault costs, with real peers on this machine."""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

import click

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from swimpool.discovery.directory import RunDirectory
from swimpool.discovery.files import Files
from swimpool.p2p.swim.settings import Settings, suspicion_timeout_s
from swimpool.store.summary import read_summary
from tests.clusters.scratch import scratch_farm
from tests.farm import Element, Farm, wait_for

Figure = tuple[str, float | None, float]  # what was timed, its target and its value, in seconds

CALL_S = 0.05
GIL_TIMEOUTS = 10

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


TRIALS: tuple[Callable[[Farm], Iterator[Figure]], ...]
TRIALS = staggered, killed, takeovers, stopped, evicted, one_at_a_time


@click.command(help=__doc__)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(repeats: int) -> None:
    os.environ["SWIMPOOL_BIND"] = "127.0.0.1"
    click.echo(f"{'seconds':58} median    max  target  samples")
    with ThreadPoolExecutor(1) as beside:
        gil = beside.submit(gil_held)
        time.sleep(2)  # for its peers to start
        for trial in TRIALS:
            samples = defaultdict(list)
            for _ in range(repeats):
                with scratch_farm() as farm:
                    for what, target_s, seconds in trial(farm):
                        samples[what, target_s].append(seconds)
            for (what, target_s), values in samples.items():
                missed = "  missed" if target_s and max(values) > target_s else ""
                figures = f"{median(values):6.2f} {max(values):6.2f} {target_s or '':>7}"
                click.echo(f"{what:58} {figures} {len(values):8}{missed}")
        click.echo(gil.result())


if __name__ == "__main__":
    main()
