"""Signals, children and standard streams, as the script, the peer and the worker all use them."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

# What schedulers send before they kill. SIGUSR1 is not among them: it also announces a mere
# suspension, so it is ignored.
EVICTION_SIGNALS = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGUSR2,
    signal.SIGXCPU,
    signal.SIGALRM,
)
# A child starts with these blocked, and unblocks them once it has decided what they mean.
HELD_SIGNALS = (*EVICTION_SIGNALS, signal.SIGUSR1)

ERASE_LINE = b"\x1b[K"  # from the cursor on, which is harmless where there is no bar

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

first_pid = os.getpid()  # a forked child has another
is_worker = False


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs the `main` of one of our modules, which no file in the user's folder can shadow."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    code = (  # collecting garbage during the imports would only slow them
        "import gc, sys; sys.path.append(sys.argv.pop(1)); gc.disable(); "
        f"from {module} import main; gc.freeze(); gc.enable(); main()"
    )
    flags = ["-" + "O" * sys.flags.optimize] if sys.flags.optimize else []
    flags += ["-B"] * sys.dont_write_bytecode + ["-s"] * sys.flags.no_user_site
    flags += ["-E"] * sys.flags.ignore_environment
    return [sys.executable, "-P", *flags, "-c", code, home, *arguments]


def shrug_off(number: int) -> None:
    """Ignores a signal. Unlike SIG_IGN, this is not passed on to the programs that we start."""
    if signal.getsignal(number) is not signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Threads and processes that start within this begin with those signals blocked."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, HELD_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def die_with_parent(by: int = signal.SIGKILL) -> None:
    _prctl(_PR_SET_PDEATHSIG, by)


def adopt_orphans() -> None:
    """Makes this process the parent of descendants whose own parent dies."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def may_show_bar(fd: int) -> bool:
    """The bar is on stderr. Open MPI makes stdout alone a terminal, even on its way to a file."""
    return os.isatty(fd) and os.isatty(2) and os.environ.get("TERM") != "dumb"


def write_all(fd: int, data: bytes) -> None:
    """Best effort: nobody may be reading. On a terminal, a progress bar is erased first."""
    if data and may_show_bar(fd):
        data = ERASE_LINE + data
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(fd, data) :]


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def peak_bytes(pid: int | str = "self") -> int:
    """The most memory that the process has had, or 0 if that cannot be told."""
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/status", "rb") as file:
        return int(file.read().split(b"VmHWM:")[1].split(None, 1)[0]) << 10
    return 0


def say(text: str) -> None:
    """One line on stderr. stdout belongs to the script."""
    try:
        sys.stderr.write(f"swimpool: {text}\n")
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        pass  # there is no stderr


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
