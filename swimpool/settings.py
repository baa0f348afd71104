"""A pool's settings, from its arguments or else from the variables SWIMPOOL_<NAME>."""

import math
import os
import re
import sys
from dataclasses import dataclass

from swimpool.p2p.wire import PROTOCOL_VERSION
from swimpool.stealing.config import DEFAULT_REPLICAS
from swimpool.stealing.ids import digest

LAUNCH_VARIABLE = "_SWIMPOOL_LAUNCH"  # set by `swimpool launch`, as are the next three
LABEL_VARIABLE = "_SWIMPOOL_LABEL"
TIME_LIMIT_VARIABLE = "_SWIMPOOL_TIME_LIMIT"  # in seconds, from the start of the element
LAUNCH_FOLDER_VARIABLE = "_SWIMPOOL_LAUNCH_FOLDER"  # has its records if the run has no directory
FORWARD_VARIABLE = "_SWIMPOOL_FORWARD"  # set by `pool.launch` if its pool has `forward_output`
VERSIONS = f"Python {sys.version_info[0]}.{sys.version_info[1]} and protocol {PROTOCOL_VERSION}"
MAX_WORKERS = 4096
MAX_REPLICAS = 16
DEFAULT_IDLE_TIMEOUT_S = 600.0
DEFAULT_GRACE_S = 20.0
MAX_GRACE_S = 86400.0
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")


@dataclass(frozen=True)
class Settings:
    workers: int | None
    bind: str | None
    replicas: int
    idle_timeout_s: float
    progress: bool | None
    forward_output: bool
    grace_s: float
    works_here: bool = True
    alone: bool = False  # the run has a directory, but expects no other peer
    restarts: bool = True  # a peer whose files were edited may restart with the launch's script


def read_settings(
    max_workers: int | None = None,
    bind: str | None = None,
    replicas: int | None = None,
    idle_timeout: float | None = None,
    progress: bool | None = None,
    forward_output: bool = False,
    grace: float | None = None,
    work_here: bool = True,
) -> Settings:
    return Settings(
        _count("max_workers", max_workers, MAX_WORKERS),
        _text("bind", bind),
        _count("replicas", replicas, MAX_REPLICAS) or DEFAULT_REPLICAS,
        _seconds("idle_timeout", idle_timeout) or DEFAULT_IDLE_TIMEOUT_S,
        _switch("progress", progress),
        bool(forward_output),
        _grace("grace", grace),
        bool(work_here),
    )


def network_secret() -> str:
    """SWIMPOOL_SECRET, as text that is the same in every locale and that UTF-8 can encode."""
    data = os.environb.get(b"SWIMPOOL_SECRET", b"")
    if secret := data.decode(errors="surrogateescape").strip():
        from swimpool.p2p.credentials import check_passphrase

        check_passphrase(secret)
        return secret.encode(errors="surrogateescape").decode(errors="backslashreplace")
    raise ValueError(
        "a run with no shared folder needs SWIMPOOL_SECRET, the same on every peer. "
        "`swimpool secret` prints a good one."
    )


def run_name(top: str, script: str, launch: str, command: list[str]) -> str:
    """The default run directory. One array may run several scripts, or one with other arguments."""
    stem = re.sub(r"[^\w.-]+", "_", os.path.basename(script).removesuffix(".py"))[:64]
    mark = digest(*map(os.fsencode, command)).hex()[:8]
    return os.path.join(os.path.abspath(top), ".swimpool", f"{stem}-{launch}-{mark}")


def run_directory(run: str | os.PathLike[str]) -> str:
    if not isinstance(run, str | os.PathLike):
        raise TypeError(f"run must be the path of a folder, or False for a private run: {run!r}")
    path = os.fspath(run)
    if not isinstance(path, str) or not path or "\0" in path or re.match(r"\w+://", path):
        raise ValueError(
            f"a run is named by a folder that all its hosts share or by mdns://name, not {path!r}"
        )
    return os.path.abspath(os.path.expanduser(path))


def _variable(name: str) -> str:
    return os.environ.get(f"SWIMPOOL_{name.upper()}", "").strip()


def _text(name: str, given: str | None) -> str | None:
    if given and not isinstance(given, str):
        raise TypeError(f"{name} must be text, such as 'ib0' or ':7000', not {given!r:.80}")
    return given or _variable(name) or None


def _count(name: str, given: int | None, most: int) -> int | None:
    if given is None:
        if not (text := _variable(name)):
            return None
        name = f"SWIMPOOL_{name.upper()}"
        if not re.fullmatch(r"[+-]?[0-9]+", text):
            raise ValueError(f"{name} must be a whole number, such as 4, not {text!r}")
        given = int(text)
    elif not hasattr(given, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {given!r}")
    if given <= 0:
        raise ValueError(f"{name} must be greater than 0")
    if given > most:
        raise ValueError(f"{name} must be at most {most}")
    return int(given)


def _seconds(name: str, given: float | None) -> float | None:
    if given is None:
        if not (text := _variable(name).lower()):
            return None
        from swimpool.units import seconds_in

        name = f"SWIMPOOL_{name.upper()}"
        is_bare = re.fullmatch(r"[0-9.]+", text)
        given = math.inf if text == "inf" else seconds_in(f"{text}s" if is_bare else text)
        if given is None:
            raise ValueError(f"{name} must be a time such as 90, 10m or 2h, or inf, not {text!r}")
    elif not isinstance(given, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {given!r}")
    if not given > 0:
        raise ValueError(f"{name} must be greater than 0; inf means never")
    return float(given) if given < sys.float_info.max else math.inf


def _grace(name: str, given: float | None) -> float:
    is_zero = re.fullmatch(r"0+\.?0*[dhms]?", _variable(name)) if given is None else given == 0
    if isinstance(given, int | float) and given < 0:
        raise ValueError(f"{name} must be 0 or more")
    return 0.0 if is_zero else min(_seconds(name, given) or DEFAULT_GRACE_S, MAX_GRACE_S)


def _switch(name: str, given: bool | None) -> bool | None:
    text = _variable(name).lower()
    if given is not None or not text:
        return given
    if text not in _ON + _OFF:
        raise ValueError(f"SWIMPOOL_{name.upper()} must be 1 or 0, not {text!r}")
    return text in _ON
