"""A new seed's script runs again, and gets from the ledger what its predecessor got."""

import pytest

# The first seed is killed once enough evaluations are on disk, if the test asks for that.
COUNTED = """
import numpy as np

def evaluated(x):
    note(repr(x))
    if is_open("armed") and len(open("calls.log").readlines()) > {midway}:
        note("midway", "midway")
        hold("killed")
"""

SEARCHES = {
    "bisection": (
        12,
        """
def f(x):
    evaluated(x)
    return x**3 - 2

with swimpool.Pool() as pool:
    low, high = 0.0, 2.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if pool.submit(f, middle).result() < 0 else (low, middle)
    print(low)
""",
    ),
    "differential evolution": (
        100,
        """
from scipy.optimize import differential_evolution

def f(x):
    evaluated(x.tolist())
    return float(np.sum((x - 0.3) ** 2))

np.random.seed(1)
with swimpool.Pool() as pool:
    found = differential_evolution(
        f, [(-2, 2)] * 2, popsize=8, maxiter=12, tol=0, polish=False,
        workers=pool.map, updating="deferred",
    )
    print(found.x.tolist(), found.fun)
""",
    ),
    "emcee": (
        100,
        """
import emcee

def log_probability(x, names):
    evaluated(x.tolist())
    return -0.5 * float(x @ x) * len(names)

np.random.seed(1)
with swimpool.Pool() as pool:
    names = {"alpha", "beta", "gamma"}
    sampler = emcee.EnsembleSampler(8, 2, log_probability, args=(names,), pool=pool)
    sampler.run_mcmc(np.random.randn(8, 2), 25)
    print(sampler.get_chain().sum())
""",
    ),
}


def kill_midway(farm):
    """Returns the output and the heir."""
    farm.open("armed")
    seed = farm.start().joined()
    heir = farm.start().joined()
    farm.open("go")
    farm.wait_for_notes(1, "midway")
    farm.wait_until_synced()
    seed.kill()
    farm.open("killed")
    return farm.finish([heir]), heir


@pytest.mark.slow
@pytest.mark.parametrize(("midway", "search"), SEARCHES.values(), ids=SEARCHES)
def test_an_adaptive_search_gives_the_same_answer_and_reuses_its_evaluations(farm, midway, search):
    search = search.replace(" as pool:\n", " as pool:\n    hold('go')\n")
    farm.write(COUNTED.format(midway=midway) + search)
    farm.open("go")
    undisturbed = farm.start(SWIMPOOL_RUN=None)
    assert undisturbed.wait() == 0
    needed = len(farm.notes())
    farm.close("go")
    (farm.folder / "calls.log").unlink()

    output, heir = kill_midway(farm)
    assert output == undisturbed.out
    assert needed <= len(farm.notes()) <= needed + 4
    assert "warning" not in heir.err


def replayed(farm, body, above=""):
    """Runs the body under one seed and then under another. Returns both outputs."""
    body = "".join(f"    {line}\n" for line in body.strip().splitlines())
    farm.write(f"{above}\nwith swimpool.Pool() as pool:\n{body}    note(1, 'end')\n    hold('end')")
    first = farm.start(SWIMPOOL_MAX_WORKERS=2)
    farm.wait_for_notes(1, "end")
    farm.wait_until_synced()
    first.kill()
    farm.open("end")
    second = farm.start(SWIMPOOL_MAX_WORKERS=2)
    assert farm.finish([second]) == second.out
    return first, second


def test_random_states_recorded_values_and_draws_repeat(farm):
    first, second = replayed(
        farm,
        """
print(random.random(), numpy.random.rand(), pool.once(time.time), pool.once(os.urandom, 4))
print(pool.once(os.urandom, 4))
draws = [*pool.map(draw, [0] * 50), *(pool.submit(draw, 0).result() for _ in range(50))]
print(len(set(draws)), draws)
""",
        above="import random, numpy\ndef draw(_): note('draw'); return os.urandom(8)",
    )
    assert first.out == second.out
    assert "\n100 [" in first.out
    assert farm.runs() == {"draw": 100}


def test_as_completed_repeats_its_order(farm):
    first, second = replayed(
        farm,
        """
finished = pool.as_completed(pool.submit(f, x) for x in range(6))
for count, future in enumerate(finished):
    print(future.result())
    if count < 30:
        finished.add(pool.submit(f, 100 * count + future.result() % 100))
""",
        above="def f(x): note(x); time.sleep(os.urandom(1)[0] / 10000); return x",
    )
    assert first.out == second.out
    assert len(farm.notes()) == len(first.out.splitlines()) == 36


def test_results_are_of_the_new_scripts_own_classes(farm):
    first, second = replayed(
        farm,
        """
point = pool.submit(Point, 1).result()
error = pool.submit(fail).exception()
print(point == Point(1), type(point) is Point, type(error) is Oops, error.args)
print(len(pool.submit(os.urandom, 1 << 20).result()))
""",
        above="import dataclasses\n@dataclasses.dataclass\nclass Point: x: int\n"
        "class Oops(Exception): pass\ndef fail(): note('fail'); raise Oops(3)",
    )
    assert first.out == second.out == "True True True (3,)\n1048576\n"
    assert farm.runs() == {"fail": 1}


def test_a_global_that_changes_between_maps_is_captured_each_time(farm):
    first, second = replayed(
        farm,
        "for T in (1, 2, 1):\n    print(list(pool.map(f, [1, 2])))",
        above="def f(x): note(x); return T * x",
    )
    assert first.out == second.out == "[1, 2]\n[2, 4]\n[1, 2]\n"
    assert farm.runs() == {"1": 3, "2": 3}


def test_a_replay_that_diverges_gets_one_warning_and_right_results(farm):
    first, second = replayed(
        farm, "for step in range(3):\n    print(pool.submit(abs, -os.getpid() - step).result())"
    )
    assert second.out.split() == [str(second.pid + step) for step in range(3)]
    assert second.err.count("warning") == 1
    assert f"asks for abs({-second.pid})" in second.err
    assert f"the same function with other arguments, such as abs({-first.pid})" in second.err


def test_the_warning_gives_the_path_to_a_captured_value_that_differs(farm):
    first, second = replayed(
        farm,
        "print(list(pool.map(f, range(3))))",
        above="import types\nmodel = types.SimpleNamespace(size=2, cache={'pid': os.getpid()})\n"
        "def f(x): return model.size * x",
    )
    assert first.out == second.out == "[0, 2, 4]\n"
    assert (first.err.count("warning:"), second.err.count("warning:")) == (0, 1)
    assert "f -> model -> cache['pid'] had another value under an earlier seed" in second.err


def test_a_value_that_pickles_differently_each_time_is_named_by_the_first_seed(farm):
    farm.write("""
        class Restless:
            def __getstate__(self): return {"token": os.urandom(8)}
        model = [Restless()]
        def f(x): return len(model)
        with swimpool.Pool() as pool:
            print(*pool.map(f, range(2)), pool.submit(f, 2).result())
    """)
    seed = farm.start()
    assert farm.finish([seed]) == "1 1 1\n"
    assert seed.err.count("warning:") == 1
    assert "f -> model[0] is different each time that it is pickled" in seed.err
