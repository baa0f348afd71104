"""Kepler's equation, solved by a C library that the script loads and declares."""

import ctypes
from pathlib import Path

import swimpool


class Solver(ctypes.Structure):
    _fields_ = [("eccentricity", ctypes.c_double), ("iterations", ctypes.c_int)]


kepler = ctypes.CDLL(str(Path(__file__).with_name("libkepler.so")))
kepler.anomaly.argtypes = [ctypes.POINTER(Solver), ctypes.c_double]
kepler.anomaly.restype = ctypes.c_double


def solve(eccentricity):
    return kepler.anomaly(ctypes.byref(Solver(eccentricity, 20)), 1.0)


with swimpool.Pool() as pool:
    print(*pool.map(solve, [0.1, 0.2, 0.3, 0.5, 0.7, 0.9]), sep="\n")
