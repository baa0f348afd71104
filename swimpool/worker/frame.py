"""What a worker knows of one call that does more than compute: it saves, or has children."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from swimpool.ipc.worker_messages import Continue, Part

if TYPE_CHECKING:
    from swimpool.worker.attempt import Attempt


@dataclass(eq=False)
class Frame:
    part: Part
    index: int
    past: Continue
    threads: int  # that the process had before the call began
    attempt: "Attempt | None" = None
    backend: Any = None  # of the pool
    has_waited: bool = False  # its peer has then taken back the rest of its chunk
