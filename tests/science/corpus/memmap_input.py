"""Bursts in a recording of 2 GiB, which stays on disk. It is silent, and so sparse, in between."""

import os

import numpy as np
from numpy.lib.format import open_memmap

import swimpool

if not os.path.exists("signal.npy"):
    recording = open_memmap("signal.npy", mode="w+", dtype=float, shape=(8, 2**25))
    recording[:, :1000] = np.sin(np.arange(8000) / 7).reshape(8, -1)
    recording.flush()
    del recording

signal = np.load("signal.npy", mmap_mode="r")


def correlate(channel, template):
    return float(np.mean(signal[channel, :1000] * template))


with swimpool.Pool() as pool:
    print(*pool.map(correlate, range(8), signal[::-1, :1000]), sep="\n")
