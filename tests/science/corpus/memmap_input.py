"""Channels of a recording that stays on disk, each compared with the first."""

import os

import numpy as np

import swimpool

if not os.path.exists("signal.npy"):
    np.save("signal.npy", np.sin(np.arange(1_200_000) / 7).reshape(6, -1))

signal = np.load("signal.npy", mmap_mode="r")


def correlate(channel):
    return os.path.basename(signal.filename), float(np.mean(channel * signal[0]))


with swimpool.Pool() as pool:
    print(*pool.map(correlate, signal), sep="\n")
