"""Libraries that take a pool use all of the farm, and their searches survive a takeover."""

import pytest

# No call returns until three are under way, and the seed has one CPU.
TOGETHER = """
import numpy as np
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

def f(x):
    if not is_open("together"):
        note("began")
        if len(open("calls.log").readlines()) >= 3:
            open("together.gate", "w").close()
        hold("together")
    return -float(np.sum(np.square(x)))
"""

USES = {
    "dask": """
import dask
with swimpool.Pool() as pool:
    print(sum(dask.compute(*map(dask.delayed(f), range(4)), scheduler=pool)) == -14)
""",
    "dynesty": """
import dynesty
with swimpool.Pool() as pool:
    sampler = dynesty.NestedSampler(f, lambda u: 10 * u - 5, 1, nlive=50, pool=pool)
    sampler.run_nested(print_progress=False, dlogz=0.5)
    print(abs(sampler.results.logz[-1] - np.log(np.sqrt(np.pi) / 10)) < 1)
""",
    "nevergrad": """
import nevergrad
with swimpool.Pool() as pool:
    search = nevergrad.optimizers.TwoPointsDE(parametrization=2, budget=12, num_workers=4)
    search.minimize(f, executor=pool, batch_mode=True)
    print(search.num_tell == 12)
""",
}

OPTUNA = """
import optuna

def f(x):
    note(x)
    if len(open("calls.log").readlines()) > 15:
        note("midway", "midway")
        hold("killed")
    return (x - 2) ** 2

with swimpool.Pool() as pool:
    study, trials = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1)), {}
    finished = pool.as_completed()

    def ask():
        trial = study.ask()
        future = pool.submit(f, trial.suggest_float("x", -10, 10))
        trials[future] = trial
        finished.add(future)

    for _ in range(3):
        ask()
    for future in finished:
        study.tell(trials[future], future.result())
        print(trials[future].params, flush=True)
        if len(trials) < 30:
            ask()
"""


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_library_keeps_more_calls_under_way_than_the_seed_has_cpus(farm, use):
    farm.write(TOGETHER + use)
    seed = farm.start(SWIMPOOL_MAX_WORKERS=3)
    assert farm.finish([seed]) == "True\n"


def test_optunas_ask_and_tell_goes_on_under_a_new_seed(farm):
    farm.write(OPTUNA)
    first = farm.start(SWIMPOOL_MAX_WORKERS=3)
    farm.wait_for_notes(3, "midway")
    farm.wait_until_synced()
    first.kill()
    farm.open("killed")
    output = farm.finish([farm.start(SWIMPOOL_MAX_WORKERS=3)])
    assert output.startswith(first.out) and len(output.splitlines()) == 30
    assert (len(farm.runs()), len(farm.notes())) == (30, 33)
