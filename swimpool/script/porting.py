"""What to write instead of the habits that come from other pools."""

from collections.abc import Mapping

_MULTIPROCESSING = "For multiprocessing's interface: from swimpool.multiprocessing import Pool"
_LAUNCH = "The job array gives the number of peers, or `swimpool launch -n`, or pool.launch(n)."

_ARGUMENTS = {
    **dict.fromkeys(("processes", "maxtasksperchild", "context"), _MULTIPROCESSING),
    **dict.fromkeys(("n_workers", "n_jobs"), f"max_workers counts each peer's workers. {_LAUNCH}"),
    "mp_context": "Leave it out: workers are never copies of the script's process.",
}
_ATTRIBUTES = {
    **dict.fromkeys(
        ("apply", "apply_async", "imap", "imap_unordered", "map_async", "starmap", "starmap_async"),
        _MULTIPROCESSING,
    ),
    **dict.fromkeys(("close", "join", "terminate"), f"Call shutdown(). {_MULTIPROCESSING}"),
    **dict.fromkeys(("scale", "adapt"), _LAUNCH),
    "scatter": "pool.put(value) gives a handle to large data.",
    "gather": "Write [future.result() for future in futures]. map yields results, not futures.",
    "map_array": "pool.map(fn, ...) yields the results.",
}


def refuse_arguments(unknown: Mapping[str, object]) -> None:
    for name in unknown:
        advice = _ARGUMENTS.get(name, "help(swimpool.Pool) lists those that it has.")
        raise TypeError(f"swimpool.Pool() has no argument {name!r}. {advice}")


def no_attribute(name: str) -> str:
    return f"swimpool.Pool has no attribute {name!r}" + (
        f". {_ATTRIBUTES[name]}" if name in _ATTRIBUTES else ""
    )
