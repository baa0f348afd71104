"""Windows of a recording that stays on disk, with the first as the reference."""

import os

import numpy as np

import swimpool

if not os.path.exists("signal.npy"):
    np.save("signal.npy", np.sin(np.arange(60_000) / 7).reshape(6, -1))

signal = np.load("signal.npy", mmap_mode="r")


def correlate(window):
    return os.path.basename(window.filename), window.offset, float(np.mean(window * signal[0]))


with swimpool.Pool() as pool:
    print(*pool.map(correlate, signal), sep="\n")
