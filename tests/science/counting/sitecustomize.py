"""On the PYTHONPATH, this counts the calls that workers start, with no help from the script.

Each start adds a byte to the file $CALL_STARTS. Start number $HANG_AT_START goes no further.
"""

import os
import sys
import threading


def count_starts():
    from swimpool.capture.loader import Loader

    path, hang_at = os.environ["CALL_STARTS"], int(os.environ.get("HANG_AT_START", 0))
    starts = os.open(path, os.O_WRONLY | os.O_APPEND)
    load = Loader.load

    def load_counted(*args, **kwargs):
        call, items = load(*args, **kwargs)

        def call_counted(item):
            os.write(starts, b".")
            if os.fstat(starts).st_size == hang_at:
                threading.Event().wait()
            return call(item)

        return call_counted, items

    Loader.load = load_counted


if any("swimpool.worker.main" in word for word in sys.orig_argv):
    count_starts()
