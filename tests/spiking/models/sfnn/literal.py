"""Each stage of SFNN written straight from its definition, with no thought for speed."""

import numpy as np

from spiking.models.sfnn import gabor_bank, psp

WINDOWS = np.repeat([3, 5, 7, 9], 4)


def s1(events, forgetting, count=None, downsample=1):
    """The maps just after the first `count` events."""
    height, width = -(-events.height // downsample), -(-events.width // downsample)
    maps, previous, bank = np.zeros((16, height + 8, width + 8)), events.start_us, gabor_bank()
    for t, x, y, p in list(zip(events.t, events.x, events.y, events.p, strict=True))[:count]:
        maps = np.sign(maps) * np.maximum(np.abs(maps) - forgetting * (t - previous) / 1e6, 0)
        row, column, previous = y // downsample, x // downsample, t
        maps[:, row : row + 9, column : column + 9] += bank if p else -bank
    return maps[:, 4:-4, 4:-4]


def c1(maps, threshold=0.2):
    strengths, winners = np.abs(maps), np.zeros_like(maps)
    for (index, y, x), own in np.ndenumerate(strengths):
        reach = WINDOWS[index] // 2
        around = strengths[
            index, max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1
        ]
        winners[index, y, x] = own if own >= threshold and own == around.max() else 0
    return winners


def detector(t, reach, tau_us=20_000):
    """The peaks' indices, and the voltage at every event."""
    voltages = np.array([psp(now - t[t < now], tau_us).sum() for now in t])
    starts = np.maximum(np.arange(len(t)) - reach, 0)
    peaks = [
        k for k, start in enumerate(starts) if start + voltages[start : k + reach + 1].argmax() == k
    ]
    return peaks, voltages


def tempotron(weights, addresses, times, tau):
    """One neuron's peak voltage, and the kernel values there of the spikes that it heard."""
    grid = np.union1d(np.linspace(0, 1, 20_001), times)
    kernels = psp(grid[:, None] - times, tau)
    crossings = np.flatnonzero(kernels @ weights[addresses] >= 1)
    if len(crossings):
        kernels[:, times >= grid[crossings[0]]] = 0
    voltages = kernels @ weights[addresses]
    peak = voltages.argmax() if voltages.max() > 0 else grid.searchsorted(times[-1])
    return voltages.max(), kernels[peak]
