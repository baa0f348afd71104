"""joblib's way to gather results: every call writes its part of one memmap."""

import numpy as np
from joblib import Parallel, delayed, parallel_config

import swimpool

data = np.sqrt(np.arange(800.0))


def window_mean(data, window, output, index):
    output[index] = data[window].mean()


windows = [slice(start, start + 100) for start in range(0, 800, 100)]
with swimpool.Pool() as pool, parallel_config(backend=pool.joblib()):
    output = np.memmap("means.dat", dtype=float, shape=len(windows), mode="w+")
    Parallel()(delayed(window_mean)(data, window, output, i) for i, window in enumerate(windows))
print(output.tolist())
