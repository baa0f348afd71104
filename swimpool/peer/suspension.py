"""Notices that one process of an element is stopped, by a signal or a debugger."""

STOPPED_LOOKS = 3  # in a row; a scheduler may stop an element's processes one after another


class StopDetector:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._switches: object = None
        self._looks = 0

    def look(self) -> bool:
        """Whether the process has been stopped, without a break, for the last few looks."""
        import psutil

        switches = None
        try:
            process = psutil.Process(self.pid)
            if process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                # Under strace or cpulimit it is stopped most of the time, but runs in between.
                switches = process.num_ctx_switches()
        except (psutil.Error, OSError):
            pass  # it has ended, which others notice
        self._looks = self._looks + 1 if switches == self._switches else 1
        self._switches = switches
        return switches is not None and self._looks >= STOPPED_LOOKS
