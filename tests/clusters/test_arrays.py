"""Under real Slurm, the usual accidents with the code above `Pool()` are prevented or told of."""

import json
import re

from tests.clusters.hosts import sh
from tests.clusters.test_slurm import exit_codes, queue_is_empty, sbatch
from tests.farm import wait_for
from tests.rigs.harness import in_rig

pytestmark = in_rig("slurm")

ACCIDENTS = {
    "copied": "S=scratch/$SLURM_JOB_ID; mkdir -p $S; cp sweep.py $S; cd $S; python sweep.py",
    "mktemp": "unset TMPDIR; S=$(mktemp -d); cp sweep.py $S; cd $S; python sweep.py; rm -r $S",
    "argument": "python sweep.py --scratch /scratch/$SLURM_JOB_ID",
    "cleaned": "env -i PATH=$PATH python sweep.py; true",
}


def status(*run):
    return json.loads(sh("sh", "-c", 'swimpool status --json "$@" || true', "sh", *map(str, run)))


def test_late_elements_leave_the_results_alone_and_a_reader_in_the_job_runs(farm):
    farm.write("""
    inputs = {"1": range(20), "2": range(20, 40)}[os.environ["SLURM_ARRAY_TASK_ID"]]
    with open("results.csv", "w") as out, swimpool.Pool(1) as pool:
        print(*pool.map(abs, inputs), sep="\\n", file=out)
    """)
    farm.write("print(len(list(swimpool.results())))", "count.py")
    job = sbatch(farm, "--array=1-2%1", "--wrap", "python sweep.py && python count.py")
    assert exit_codes(farm, job) == ["0:0"] * 2
    assert (farm.folder / "results.csv").read_text().split() == [str(x) for x in range(20)]
    assert [(farm.folder / f"{index}.out").read_text() for index in (1, 2)] == ["20\n"] * 2

    first, late = ((farm.folder / f"{index}.err").read_text() for index in (1, 2))
    emptied, indexed = "results.csv for writing above Pool()", "reads SLURM_ARRAY_TASK_ID"
    assert (first.count(emptied), first.count(indexed), late.count(indexed)) == (2, 2, 1)
    warnings = "\n".join(status(*farm.folder.glob(".swimpool/*"))["warnings"])
    assert emptied in warnings
    assert indexed in warnings


def test_elements_that_are_in_separate_runs_by_accident_say_so(farm):
    for name, line in ACCIDENTS.items():
        farm.write("import swimpool\nswimpool.Pool(1)", f"{name}/sweep.py", prelude="")
        words = ("sbatch", "--array=1-2%1", "-o", "%a.out", "--wrap", line)
        assert farm.spawn(*words, cwd=farm.folder / name).wait() == 0
    wait_for(queue_is_empty, "the arrays to end")
    for name in ACCIDENTS:
        assert re.search("warning: .* separate runs", (farm.folder / name / "2.out").read_text())


def test_status_shows_an_error_that_came_before_the_import_of_swimpool(farm):
    farm.write("import missing_package, swimpool", prelude="")
    assert farm.command("launch", "-n", "2", "--run", farm.run, "sweep.py").wait() == 0
    wait_for(queue_is_empty, "the array to end")
    [group] = status(farm.run)["elements"]
    assert group["count"] == 2
    assert group["cause"].endswith("No module named 'missing_package'")
