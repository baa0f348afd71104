"""Finds a faint tone in noisy recordings, in three stages. It needs NumPy.

A future among the arguments stands for its value, so the script submits all three stages at once.
In a shared run the recordings and spectra, of 2 to 4 MB each, never pass through the script.
"""

import numpy as np

import swimpool

RATE_HZ, SAMPLES = 4096, 1 << 19


def record(seed: int) -> np.ndarray:
    tone = 0.005 * np.sin(2 * np.pi * 440 * np.arange(SAMPLES) / RATE_HZ)
    return tone + np.random.default_rng(seed).normal(size=SAMPLES)


def spectrum(recording: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.rfft(recording)) ** 2


def loudest_hz(spectra: list[np.ndarray]) -> float:
    return float(np.argmax(sum(spectra)) * RATE_HZ / SAMPLES)


with swimpool.Pool() as pool:
    recordings = [pool.submit(record, seed) for seed in range(16)]
    spectra = [pool.submit(spectrum, recording) for recording in recordings]
    print(f"the tone is at {pool.submit(loudest_hz, spectra).result():.1f} Hz")
