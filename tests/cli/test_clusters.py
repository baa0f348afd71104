"""The commands on real Slurm, and on a host that reaches no peer."""

import csv
import json

from tests.cli.asking import Terminal, ask, plain, status_when
from tests.clusters.hosts import firewall, on, sh
from tests.farm import wait_for
from tests.rigs.harness import in_rig
from tests.runs.test_takeover import ANSWER, SWEEP, running

FIRST_LINE = ANSWER.splitlines(keepends=True)[0]


def typed(farm, *words):
    status, raw = Terminal(farm, *words).finish()
    print(f"$ swimpool {' '.join(words)}\n{plain(raw)}")
    return status, plain(raw)


@in_rig("slurm")
def test_a_new_user_launches_loses_everything_resumes_and_exports_without_a_log(farm):
    farm.write(SWEEP)
    assert typed(farm, "launch", "-n", "3", "sweep.py")[0] == 0
    watching = Terminal(farm, "status", "--watch").shows("3 peers with 3 workers")
    watching.shows("20 done, 0 failed, 40 left").shows("slow #")
    wait_for(lambda: typed(farm, "output") == (0, FIRST_LINE), "the line to reach the disk")

    sh("scancel", "--signal=KILL", "--full", "--me")
    assert watching.finish()[0] == 4
    status, shown = typed(farm, "status")
    assert (status, shown.split()[0]) == (4, "incomplete")
    assert typed(farm, "output") == (0, FIRST_LINE)

    assert farm.spawn("sh", "-c", shown.splitlines()[-1]).wait() == 0
    assert typed(farm, "status")[0] == 3  # whether or not an element has started yet
    following = farm.command("output", "-f")
    farm.open("go")
    assert typed(farm, "wait")[0] == 0
    assert (following.wait(), following.out) == (0, ANSWER)
    status, table = typed(farm, "results", "--csv")
    rows = [(int(row["arg1"]), int(row["result"])) for row in csv.DictReader(table.splitlines())]
    assert (status, rows) == (0, [(x, x * x) for x in range(60)])
    status, shown = typed(farm, "report", "--html", "report.html")
    assert (status, "in a new launch" in shown) == (0, True)
    assert all(farm.runs()[str(x)] == 1 for x in range(20))


@in_rig("slurm")
def test_stop_empties_the_queue_whether_or_not_an_element_has_started(farm):
    farm.write(SWEEP)
    launch = ("launch", "-n", "6", "--at-once", "2", "--run", "run")
    assert typed(farm, *launch, "sweep.py")[0] == 0
    status_when(lambda fields: len(fields["peers"]) == 2, farm.run)
    assert typed(farm, "stop")[0] == 0
    wait_for(lambda: not sh("squeue", "--noheader"), "the queue to empty")
    # The run is stopped before the scheduler is asked, so an element may start, only to leave.
    assert sum(" works with " in log.read_text() for log in farm.run.glob("logs/*")) == 2

    assert typed(farm, *launch, "--option=--hold", "sweep.py")[0] == 0
    status, shown = typed(farm, "status")
    assert (status, "with 6 elements queued" in shown) == (3, True)
    assert typed(farm, "stop")[0] == 0
    assert (sh("squeue", "--noheader"), typed(farm, "status")[0]) == ("", 5)


@in_rig("hosts")
def test_where_nothing_can_connect_status_output_and_stop_still_work(farm):
    for host in (1, 2):
        firewall(host, "drop")
    farm.write(SWEEP)
    seed = farm.start(under=on(1))
    running(farm, [seed])
    outsider = farm.start(under=on(2)).says("cannot be reached")
    status = farm.spawn(*on(3), "swimpool", "status", "--json", "--host", "node1")
    assert status.wait() == 3
    fields = json.loads(status.out)
    assert (fields["done"], [peer["host"] for peer in fields["peers"]]) == (20, ["node1"])
    output = farm.spawn(*on(3), "swimpool", "output")
    assert (output.wait(), output.out) == (0, FIRST_LINE)
    assert farm.spawn(*on(3), "swimpool", "stop").wait() == 0
    assert (seed.wait(), outsider.wait()) == (0, 0)
    assert ask("status", farm.run).exit_code == 5


@in_rig("hosts")
def test_a_run_is_found_by_mdns_and_stopped(farm):
    farm.write(SWEEP)
    run = {"SWIMPOOL_RUN": "mdns://sweep", "SWIMPOOL_SECRET": "correct horse battery staple"}
    peers = [farm.start(under=on(host), **run) for host in (1, 2)]
    running(farm, peers)
    status = farm.spawn(*on(3), "swimpool", "status", "--json", "--host", "node2", **run)
    assert status.wait() == 3
    assert [peer["host"] for peer in json.loads(status.out)["peers"]] == ["node2"]
    assert farm.spawn(*on(3), "swimpool", "stop", **run).wait() == 0
    assert [peer.wait() for peer in peers] == [0, 0]
