"""Copied beside the scripts of the tests, which import it to show what ran where."""

import os
import time

HERE = os.path.dirname(os.path.abspath(__file__))


def note(what, log="calls"):
    """Appends a line with the element (its process group) and the time."""
    fd = os.open(os.path.join(HERE, f"{log}.log"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(fd, f"{os.getpgrp()} {time.time()} {what}\n".encode())
    finally:
        os.close(fd)


def is_open(gate):
    return os.path.exists(os.path.join(HERE, f"{gate}.gate"))


def hold(gate):
    """Waits until the test opens the gate."""
    while not is_open(gate):
        time.sleep(0.02)


def first_time(name):
    """True for one caller only, whichever process it is in."""
    try:
        os.close(os.open(os.path.join(HERE, f"{name}.once"), os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True
