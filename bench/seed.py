"""What the seed spends on many peers, and on many calls that wait."""

import time
from collections.abc import Iterator

import psutil
import trio
from crowds import cpu_s, parts
from followers import Followers
from table import Figure, Row, show

from swimpool.store.directory import RunDirectory
from swimpool.store.summary import read_summary
from swimpool.store.terms import Terms
from tests.clusters.scratch import scratch_farm

STREAMS, SETTLE_S, WATCH_S = 600, 5.0, 15.0
WAITING_CALLS = 200_000

SWEEP = """
with swimpool.Pool(progress=False) as pool:
    hold("go")
    for _ in pool.map(time.sleep, [1.0] * 1_000_000):
        pass
"""
WAITING = """
def f(x):
    time.sleep(3600)

with swimpool.Pool(progress=False) as pool:
    pool.submit(abs, 1).result()
    note("began")
    hold("go")
    sized = pool.options(cpus={cpus})
    futures = [sized.submit(f, x) for x in range({calls})]
    futures[-1].cancel()  # it is answered once the seed has all the others
    note("submitted")
    time.sleep(3600)
"""


async def peers_served(call_s: float) -> float:
    """Results for each second of the seed's CPU, times the length of a call."""
    with scratch_farm() as farm:
        farm.write(SWEEP)
        peer = psutil.Process(farm.start().joined().pid).children()[0]
        directory = RunDirectory(str(farm.run))
        claim = Terms(directory).latest()
        assert claim
        followers = Followers(directory, claim.seed)
        followers.call_s = call_s
        samples = []
        async with trio.open_nursery() as nursery:
            await followers.join(STREAMS, nursery)
            farm.open("go")
            await trio.sleep(SETTLE_S / 2)
            nursery.start_soon(followers.steal)
            nursery.start_soon(followers.work)
            for wait_s in (SETTLE_S, WATCH_S):
                await trio.sleep(wait_s)
                stale = read_summary(directory, 1)
                while (summary := read_summary(directory, 1)) in (stale, None):
                    await trio.sleep(0.02)
                assert summary
                assert len(summary.peers) == STREAMS + 1
                samples.append((summary.done, cpu_s(peer)))
            nursery.cancel_scope.cancel()
    (done_before, cpu_before_s), (done, cpu_after_s) = samples
    return (done - done_before) / (cpu_after_s - cpu_before_s) * call_s


def waiting(cpus: int) -> tuple[float, float]:
    """The share of a CPU that the seed then uses, and the bytes for each call."""
    with scratch_farm() as farm:
        farm.write(WAITING.format(cpus=cpus, calls=WAITING_CALLS))
        element = farm.start()
        farm.wait_for_notes(1)
        processes = parts(element)[:2]
        before = sum(process.memory_info().rss for process in processes)
        farm.open("go")
        farm.wait_for_notes(2)
        time.sleep(SETTLE_S)
        cpu_before_s = cpu_s(processes[1])
        time.sleep(WATCH_S)
        share = (cpu_s(processes[1]) - cpu_before_s) / WATCH_S
        grown = sum(process.memory_info().rss for process in processes) - before
    return share, grown / WAITING_CALLS


def figures(repeats: int) -> Iterator[Figure]:
    for _ in range(repeats):
        for call_s, least in ((1.0, 3000), (0.05, 600)):
            row = Row(f"peers that it can serve on calls of {call_s:g} s", ",.0f", least)
            yield row, trio.run(peers_served, call_s)
        for cpus, what in ((1024, "wait for a larger peer"), (1, "are only queued")):
            share, size = waiting(cpus)
            yield Row(f"its CPU with {WAITING_CALLS:,} calls that {what}", ".1%", most=0.02), share
        yield Row("bytes for each pending submit, with the script's", ",.0f", most=2500), size


def main(repeats: int) -> None:
    show("one seed", figures(repeats))
