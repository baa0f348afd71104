"""Windows of a recording that stays on disk. Each call also notes its result in a second file."""

import os

import numpy as np
from numpy.lib.format import open_memmap

import swimpool

if not os.path.exists("signal.npy"):
    np.save("signal.npy", np.sin(np.arange(60_000) / 7).reshape(6, -1))
    np.save("power.npy", np.zeros(6))

signal = np.load("signal.npy", mmap_mode="r")
power = open_memmap("power.npy", mode="r+")


def measure(index, window):
    power[index] = np.mean(window**2)
    return float(window.max() - signal[0, index])


with swimpool.Pool() as pool:
    print(*pool.map(measure, range(6), signal), sep="\n")
print(power.tolist())
