"""Calls draw the frames of a film, in the style that the script chose."""

import hashlib

import matplotlib

matplotlib.use("Agg")
import matplotlib.pyplot as plt
import numpy as np

import swimpool

plt.style.use("ggplot")
plt.rcParams["figure.figsize"] = (2, 1.5)
plt.rc("lines", linewidth=4)

x = np.linspace(0, 2 * np.pi, 50)


def frame(phase):
    figure, axes = plt.subplots()
    axes.plot(x, np.sin(x + phase))
    figure.savefig(path := f"frame-{phase}.png")
    plt.close(figure)
    return path


with swimpool.Pool() as pool:
    for path in pool.map(frame, range(4)):
        pixels = plt.imread(path)
        print(pixels.shape, hashlib.sha256(pixels.tobytes()).hexdigest())
