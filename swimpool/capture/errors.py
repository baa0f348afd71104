"""An exception as bytes: its text, which anyone can read, and the object, if it can be pickled."""

import os
import pickle
import reprlib
from collections.abc import Callable
from typing import Any

from swimpool.capture import stored
from swimpool.capture.pickling.standard import error_state
from swimpool.capture.pickling.steps import PROTOCOL, Step
from swimpool.capture.pickling.values import dump_value, load_value
from swimpool.p2p.wire import MAX_VALUE_BYTES

MAX_TEXT_CHARS = 32 << 10
MAX_ERROR_BYTES = 1 << 20
MAX_ATTRIBUTE_BYTES = 64 << 10  # when the whole exception is too large or cannot be pickled

OUR_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a worker."""


class RemoteError(Exception):
    """Stands in for an exception that could not be brought over from its worker."""


class BulkyError(Exception):
    """An exception of swimpool's own that may be nearly as large as a result."""


def pack_error(error: BaseException, where: str) -> bytes:
    title = type(error).__qualname__
    summary = _clip(f"{title}: {_attempt(str, error) or ''}".removesuffix(": "))
    text = _clip(_attempt(_format, error) or summary)
    most = MAX_VALUE_BYTES // 2 if isinstance(error, BulkyError) else MAX_ERROR_BYTES
    data = _pickled(error, most) or _pickled(_attempt(_trim, error), MAX_ERROR_BYTES)
    return pickle.dumps((summary, text, where, data), PROTOCOL)


def unpack_error(body: bytes) -> BaseException:
    summary, text, where, data = pickle.loads(body)[:4]
    loaded = _attempt(load_value, data)
    error = loaded if isinstance(loaded, BaseException) else RemoteError(summary)
    cause = RemoteTraceback(f'raised by {where}\n"""\n{text}"""')
    BaseException.__setattr__(error, "__cause__", cause)  # it may be a frozen dataclass
    return error


def error_text(body: bytes) -> str:
    """The traceback. It does not say where it happened, so equal failures have equal texts."""
    return str(pickle.loads(body)[1])


def error_summary(body: bytes) -> str:
    """Such as `ValueError: too cold`."""
    return str(pickle.loads(body)[0])


def _attempt(action: Callable[[Any], Any], value: object) -> Any:
    try:
        return action(value)
    except BaseException:  # it ran the user's code, and the report must go out regardless
        return None


def _pickled(value: object, max_bytes: int) -> bytes | None:
    data: bytes | None = _attempt(dump_value, value)
    return data if data is not None and len(data) <= max_bytes else None


def _trim(error: BaseException) -> Step:
    """The same exception, with text in place of the parts that cannot travel."""

    def portable(value: object) -> object:
        if _pickled(value, MAX_ATTRIBUTE_BYTES):
            return value
        return _clip(value) if isinstance(value, str) else reprlib.repr(value)

    arguments, attributes = error_state(error)
    made = Step(stored.error, type(error), tuple(map(portable, arguments)))
    state = {key: portable(value) for key, value in attributes.items()}
    return Step(stored.same, made, Step(stored.set_attributes, made, state))


def _format(error: BaseException) -> str:
    import traceback

    report = traceback.TracebackException.from_exception(error)
    chain = [report]
    for link in chain:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(OUR_FILES)]
        others = (link.__cause__, link.__context__, *(link.exceptions or ()))
        chain += [other for other in others if other is not None]
    return "".join(report.format())


def _clip(text: str) -> str:
    half = MAX_TEXT_CHARS // 2
    if len(text) > MAX_TEXT_CHARS:
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    return text.encode("utf-8", "backslashreplace").decode()  # lone surrogates cannot be printed
