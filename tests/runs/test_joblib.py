"""joblib and scikit-learn on a pool."""

import os
import time
import warnings
from concurrent.futures import Executor, Future

import joblib
import pytest
from joblib import Parallel, delayed

import swimpool
from swimpool.capture.capturer import key_of
from swimpool.capture.code import Code
from swimpool.discovery.allowance import worker_count
from swimpool.script.joblib import JoblibBackend
from tests.farm import wait_for

SEARCH = """
pool = swimpool.Pool()  # first, so that only seeds and workers pay for these imports

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

class Noting(RidgeClassifier):
    def fit(self, X, y):
        if not is_open("serial"):
            note(f"{self.alpha} {y.sum()} {y @ range(len(y))}")
            hold("first" if self.alpha < 100 else "second")
        return super().fit(X, y)

def scores():
    model = make_pipeline(StandardScaler(), Noting())
    grid = {"noting__alpha": [0.1, 1, 10, 100, 1000, *map(float, os.environ["MORE"].split())]}
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(model, grid, cv=folds, refit=False).fit(*load_iris(return_X_y=True))
    return [search.cv_results_[f"split{fold}_test_score"].tolist() for fold in range(3)]

with pool, joblib.parallel_config(backend=pool.joblib()):
    found = scores()
open("serial.gate", "w").close()
print(found == scores(), len({score for fold in found for score in fold}) > 3)
os.unlink("serial.gate")
"""


@pytest.mark.slow
def test_a_search_uses_late_peers_and_outlives_its_seed_without_refitting(farm):
    farm.write(SEARCH)
    first = farm.start(MORE="")
    farm.wait_for_notes(1)
    # A fit is the same fit in a wider grid, and under other warning filters.
    late = farm.start_many(2, MORE="5000", PYTHONWARNINGS="ignore:something")
    assert {note.element for note in farm.wait_for_notes(3)} == {p.pid for p in (first, *late)}
    farm.open("first")

    def held():
        return {n.element: n.what for n in farm.notes() if float(n.what.split()[0]) >= 100}

    wait_for(lambda: len(held()) == 3, "every worker to be in a slow fit")
    farm.wait_until_synced()
    interrupted = held()[first.pid]
    first.kill()
    farm.seed(after=1)
    farm.open("second")
    assert farm.finish(late) == "True True\n"
    fits = farm.runs()
    assert len(fits) == 18
    assert [fit for fit, count in fits.items() if count > 1] == [interrupted]
    assert not any("warning" in peer.err for peer in late)
    assert {job.job.name for job in farm.ledger().jobs.values()} == {"_fit_and_score"}


@pytest.fixture(scope="module")
def pool():
    with swimpool.Pool(2) as pool:
        yield pool


@pytest.fixture
def on_pool(pool):
    with joblib.parallel_config(backend=pool.joblib()):
        yield


def pids(**settings):
    return set(Parallel(**settings)(delayed(os.getpid)() for _ in range(6)))


def test_calls_go_to_workers_unless_n_jobs_is_1(on_pool):
    assert os.getpid() not in pids() | pids(n_jobs=-1) | pids(n_jobs=3) | pids(batch_size=4)
    assert pids(n_jobs=1) == {os.getpid()}
    assert joblib.effective_n_jobs(None) == 2
    with pytest.raises(ValueError, match="n_jobs=0"):
        pids(n_jobs=0)


def test_parallel_within_a_call_is_sequential(on_pool):
    def inner():
        return pids(n_jobs=2) == {os.getpid()}

    assert Parallel()([delayed(inner)()]) == [True]


@pytest.mark.parametrize("settings", [{}, {"batch_size": 7}, {"return_as": "generator"}])
def test_results_keep_their_order(on_pool, settings):
    calls = (delayed(pow)(x, exp=2) for x in range(100))
    assert list(Parallel(**settings)(calls)) == [x * x for x in range(100)]


def after(gate, value):
    while gate and not gate.exists():
        time.sleep(0.01)
    return value


def test_unordered_results_come_as_they_end(on_pool, tmp_path):
    calls = [delayed(after)(tmp_path / "gate", "slow"), delayed(after)(None, "quick")]
    results = Parallel(return_as="generator_unordered")(calls)
    assert next(results) == "quick"
    (tmp_path / "gate").touch()
    assert list(results) == ["slow"]


def test_a_failure_cancels_its_own_queue_and_no_other(tmp_path):
    def call(x):
        (tmp_path / f"{x}.ran").touch()
        return after(tmp_path / "gate", x) if x else 1 / x

    with swimpool.Pool(1) as pool, joblib.parallel_config(backend=pool.joblib()):
        failing = Parallel(return_as="generator", pre_dispatch="all")(
            delayed(call)(x) for x in range(50)
        )
        other = Parallel(return_as="generator")(delayed(after)(None, x) for x in range(5))
        try:
            with pytest.raises(ZeroDivisionError):
                next(failing)
        finally:
            (tmp_path / "gate").touch()
        assert list(other) == [0, 1, 2, 3, 4]
    assert {path.stem for path in tmp_path.glob("*.ran")} <= {"0", "1"}


def test_one_parallel_goes_on_after_a_failure(on_pool):
    with Parallel() as parallel:
        with pytest.raises(ValueError, match="invalid literal"):
            parallel(delayed(int)(text) for text in "12x4")
        assert parallel(delayed(int)(text) for text in "1234") == [1, 2, 3, 4]


def test_the_calls_may_come_from_the_pool_itself(pool, on_pool):
    calls = (delayed(abs)(pool.submit(int, -x).result()) for x in range(20))
    assert Parallel()(calls) == list(range(20))


def test_a_view_brings_its_options(pool):
    with joblib.parallel_config(backend=pool.options(timeout=0.2, errors="return").joblib()):
        slept, timed_out = Parallel()(delayed(time.sleep)(seconds) for seconds in (0, 60))
    assert slept is None
    assert isinstance(timed_out, TimeoutError)


@pytest.mark.parametrize("limit", [1, 2, 10_000])
def test_inner_max_num_threads_sets_the_threads_of_each_call_up_to_the_peers_cpus(pool, limit):
    backend = pool.options(cpus=2).joblib() if limit == 1 else pool.joblib()
    with joblib.parallel_config(backend=backend, inner_max_num_threads=limit):
        threads = Parallel()([delayed(os.getenv)("OMP_NUM_THREADS")])
    assert threads == [str(min(limit, worker_count(None)[0]))]


def test_a_bad_inner_max_num_threads_is_named(pool):
    with (
        joblib.parallel_config(backend=pool.joblib(), inner_max_num_threads=0),
        pytest.raises(ValueError, match="inner_max_num_threads must be"),
    ):
        pids()


def test_a_pool_that_closes_midway_raises_and_does_not_hang():
    def calls():
        yield from [delayed(abs)(1)] * 10
        pool.shutdown(wait=False)
        yield from [delayed(abs)(1)] * 10

    with (
        swimpool.Pool(1) as pool,
        joblib.parallel_config(backend=pool.joblib()),
        pytest.raises(RuntimeError, match="after shutdown"),
    ):
        Parallel()(calls())


@pytest.mark.slow
def test_warning_filters_reach_a_fit_and_count_only_if_they_raise(on_pool):
    from sklearn.utils import parallel

    class Unconverged(Warning):
        pass

    def fit():
        return [(action, kind.__name__) for action, _, kind, *_ in warnings.filters]

    class Keys(Executor):
        def submit(self, fn):
            future = Future()
            future.set_result((key_of(fn, (), {}, code), fn()))
            return future

    def under(action):
        with warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.simplefilter(action, Unconverged)
            [in_worker] = parallel.Parallel()([parallel.delayed(fit)()])
            with joblib.parallel_config(backend=JoblibBackend(Keys(), 2)):
                [(key, inline)] = parallel.Parallel()([parallel.delayed(fit)()])
        assert in_worker == inline == [(action, "Unconverged")]
        return key

    if not hasattr(parallel, "_with_config_and_warning_filters"):
        pytest.skip("this scikit-learn sends no filters")
    code = Code()
    assert under("ignore") == under("always") != under("error")


def test_a_search_with_callbacks_still_calls_them(on_pool, tmp_path):
    callback = pytest.importorskip("sklearn.callback", reason="this scikit-learn has none")
    from sklearn.dummy import DummyClassifier
    from sklearn.model_selection import GridSearchCV

    class Noting(callback.FitCallback):
        def setup(self, estimator, context):
            pass

        def on_fit_task_begin(self, estimator, context):
            with open(tmp_path / "tasks", "a") as file:
                print(context.task_name, file=file)

        teardown = on_fit_task_end = setup

    search = GridSearchCV(DummyClassifier(), {"strategy": ["prior", "uniform"]}, cv=2)
    search.set_callbacks(Noting()).fit([[0]] * 8, [0, 1] * 4)
    assert (tmp_path / "tasks").read_text().count("candidate-split-evaluation") == 4
