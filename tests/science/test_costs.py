"""What libraries' values cost on their way, and what is refused or warned of."""

import pickle

import pytest

from swimpool import notices
from tests.capture.conftest import own_path, script, shared, worker  # noqa: F401

# ruff: noqa: F811

NUMBA = """
import numba
SCALE = 2
@numba.njit
def kernel(a): return a * SCALE
def make(k): return numba.njit(lambda a: a * k)
def probe(f, *_): return len(f.signatures), f(1)
"""


def call(capturer, worker, function, *args):
    (result,) = worker.run(capturer.function(function).one(args, {}))
    return result


@pytest.fixture
def warnings(monkeypatch):
    given = []
    monkeypatch.setattr(notices, "_given", {})
    monkeypatch.setattr(notices, "_deliver", given.append)
    return given


def test_numba_compiles_once_in_a_worker_and_again_after_a_change(script, shared, worker):
    main = script(NUMBA + "def closure(n): return lambda: probe(kernel, n)")
    assert [call(shared, worker, main.closure(n)) for n in range(2)] == [(0, 2), (1, 2)]
    main.SCALE = 3
    assert call(shared, worker, main.closure(0)) == (0, 3)
    made = main.make(5)
    assert [call(shared, worker, main.probe, made) for _ in range(2)] == [(0, 5), (1, 5)]


@pytest.mark.parametrize("jit", ["numba.njit", "jax.jit"])
def test_a_function_that_is_made_anew_is_compiled_anew(farm, jit):
    farm.write("scale = 1", "config.py", prelude="")
    farm.write(f"""
        import config, {jit.partition(".")[0]}
        with swimpool.Pool(1) as pool:
            for config.scale in (2, 3):
                print(pool.submit({jit}(lambda a: a * config.scale), 1).result())
    """)
    element = farm.start(SWIMPOOL_RUN=None)
    assert (element.wait(), element.out) == (0, "2\n3\n")


def test_a_kept_kernel_does_not_raise_another_functions_class(script, shared, worker):
    main = script("""
        import numba
        class Cold(Exception): pass
        @numba.njit
        def kernel(): raise Cold
        def closure(n):
            def f():
                try: kernel()
                except Cold: return n
            return f
        """)
    assert [call(shared, worker, main.closure(n)) for n in range(2)] == [0, 1]


def test_a_global_that_changed_after_compiling_gets_a_warning(script, shared, warnings):
    main = script(NUMBA)
    main.kernel(1)
    shared.function(main.kernel)
    assert not warnings
    main.SCALE = 3
    shared.function(main.kernel)
    assert ["SCALE" in text and "kernel" in text for text in warnings] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "@numba.vectorize(['f8(f8)'])\ndef ufunc(a): return a * SCALE",
        "@numba.guvectorize(['f8, f8[:]'], '()->()')\ndef ufunc(a, out): out[0] = a * SCALE",
    ],
)
def test_a_ufuncs_global_that_changed_gets_a_warning(script, shared, warnings, text):
    main = script(NUMBA + text)
    shared.function(main.ufunc)
    assert not warnings
    main.SCALE = 3
    shared.function(main.ufunc)
    assert ["SCALE" in text and "ufunc" in text for text in warnings] == [True]


def test_a_compiled_ufunc_of_the_script_is_refused(script, shared):
    main = script("""
        import numba
        @numba.vectorize(["f8(f8)"], target="parallel")
        def twice(a): return 2 * a
        def f(a): return twice(a)
        """)
    with pytest.raises(pickle.PicklingError, match="Move it to a module"):
        shared.function(main.f)


def test_jax_traces_once_in_a_worker(script, shared, worker):
    main = script("""
        import jax
        twice = jax.jit(lambda a: a * 2)
        def probe(f): return f._cache_size(), int(f(1))
        """)
    assert [call(shared, worker, main.probe, main.twice) for _ in range(2)] == [(0, 2), (1, 2)]


def test_a_large_tensor_is_one_blob_and_a_row_costs_only_itself(shared, worker):
    import torch

    table = torch.arange(1e6).reshape(1000, 1000)
    blocks = list(shared.function(torch.select).stream([[table] * 9, [0] * 9, range(9)]))
    sizes = {name: len(data) for block in blocks for name, data in block.blobs.items()}
    assert 4_000_000 < sum(sizes.values()) < 4_100_000
    assert [row[0].item() for row in worker.run(*blocks)] == list(range(0, 9000, 1000))
    for view in (table[7], table[:, 7]):
        block = shared.function(torch.clone).one((view,), {})
        assert len(block.inputs) + sum(map(len, block.blobs.values())) < 20_000
        assert torch.equal(worker.run(block)[0], view)


def test_a_model_in_shared_memory_gets_a_warning(shared, warnings):
    import torch

    model = torch.nn.Linear(1, 1)
    shared.function(model)
    assert not warnings
    shared.function(model.share_memory())
    assert ["shared memory" in text for text in warnings] == [True]


def test_a_tensor_can_still_grow(shared, worker):
    import torch

    def grow(tensor):
        return tensor.resize_(1 << 20).numel()

    tensor = torch.ones(1 << 19)
    assert call(shared, worker, grow, tensor) == grow(tensor)


def test_a_stored_result_holds_the_dummies_of_the_script_that_reads_it(shared, worker, monkeypatch):
    import sympy

    from swimpool.capture.pickling.values import dump_value, load_value

    dummy = sympy.Dummy("d")
    body = call(shared, worker, lambda d: dump_value(d + 1), dummy)
    monkeypatch.setattr(sympy.Dummy, "_base_dummy_index", sympy.Dummy._base_dummy_index + 999)
    assert load_value(body) == sympy.Dummy("d", dummy.dummy_index + 999) + 1


def test_lambdify_counts_by_the_order_of_its_dummies_and_not_their_numbers(shared):
    import sympy

    a, b, k = sympy.Dummy("a"), sympy.Dummy("b"), sympy.Symbol("k")

    def key(*arguments):
        function = sympy.lambdify(arguments, sympy.Sum(a**k, (k, 0, b)), "math")
        return shared.function(function).one((), {}).function_key

    assert key(a, b) == key(a, b) != key(b, a)


def test_a_writable_hdf5_file_is_refused(shared, tmp_path):
    import h5py

    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["d"] = [1]
        with pytest.raises(pickle.PicklingError, match='mode "r"'):
            shared.function(len).one((file["d"],), {})


def test_an_hdf5_file_can_be_rewritten_between_calls(tmp_path):
    import h5py

    import swimpool

    with swimpool.Pool(1) as pool:
        for n in range(3):
            with h5py.File(tmp_path / "a.h5", "a") as file:
                file[f"d{n}"] = [n]
            with h5py.File(tmp_path / "a.h5") as file:
                assert pool.submit(len, file).result() == n + 1
