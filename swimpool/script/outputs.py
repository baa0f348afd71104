"""The names that `pool.output` takes."""

from pathlib import Path, PurePath

from swimpool.discovery.directory import RESERVED_NAMES


def check_output_name(name: PurePath) -> None:
    """The same names are refused everywhere, so that a laptop's trial finds the mistake."""
    if name.is_absolute() or not name.parts or ".." in name.parts:
        raise ValueError(f"an output is named by a path within the run, not by {str(name)!r}")
    if name.parts[0] in RESERVED_NAMES:
        raise ValueError(f"a run directory has its own {name.parts[0]!r}; choose another name")


def private_output(name: PurePath) -> Path:
    """Without a shared run, an output is written where it is to stay."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)
