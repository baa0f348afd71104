"""SciPy's and scikit-learn's objects, most of which pickle well but keep caches and counters."""

from typing import Any

from swimpool.capture.pickling.libraries import Pickler, Rule, as_usual, with_state
from swimpool.capture.pickling.steps import Reduction

_TRIANGULATION_CACHES = ("_transform", "_vertex_to_simplex", "_vertex_neighbor_vertices")


def _callable(callback: Any, _: Pickler) -> Any:
    if not hasattr(callback.function, "argtypes"):  # it is not from ctypes
        return NotImplemented
    return type(callback), (callback.function, callback.user_data, callback.signature)


def _distribution(distribution: Any, _: Pickler) -> Reduction:
    """Its own pickle calls `Normal.__new__` with no parameters, which gives a standard normal."""
    state = dict(vars(distribution))
    for key, value in state.items():
        if key.endswith("_cache"):
            state[key] = {} if type(value) is dict and key != "_constant_cache" else None
    state.pop("_moment_methods", None)
    return object.__new__, (type(distribution),), state


def _spline_key(spline: Any) -> Reduction:
    """Without its work arrays, parts of which are never written."""
    return with_state(spline, lambda state: state | {"_data": state["_data"][:7]})


def _triangulation_key(triangulation: Any) -> Reduction:
    return with_state(triangulation, lambda state: state | dict.fromkeys(_TRIANGULATION_CACHES))


def _sparse_key(matrix: Any) -> Reduction:
    caches = ("_has_canonical_format", "_has_sorted_indices")
    return with_state(matrix, lambda state: {k: v for k, v in state.items() if k not in caches})


def _tree_key(tree: Any) -> Reduction:
    """Without its counts of the trims, leaves, splits and calls of the last query."""
    return with_state(tree, lambda state: (*state[:7], 0, 0, 0, 0, *state[11:]))


RULES = {
    "LowLevelCallable": Rule(_callable),
    "UnivariateDistribution": Rule(_distribution),
    "UnivariateSpline": Rule(key=_spline_key, first_key=as_usual),
    "Delaunay": Rule(key=_triangulation_key, first_key=as_usual),
    "_cs_matrix": Rule(key=_sparse_key, first_key=as_usual),
    "BinaryTree32": Rule(key=_tree_key, first_key=as_usual),
    "BinaryTree64": Rule(key=_tree_key, first_key=as_usual),
}
