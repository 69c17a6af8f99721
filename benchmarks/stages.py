"""Stages of the event-driven models. Unlike the whole models, these have peers."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import maximum_filter
from sklearn.svm import LinearSVC
from spikingjelly.timing_based.neuron import Tempotron
from tonic.functional import to_averaged_timesurface_numpy

import spiking
from baselines.hats import TimeSurfaces
from baselines.linear_svm import train_svm
from benchmarks.event_files import moving_ring
from benchmarks.inputs import CLASSES, CLIPS, SEED, manifest
from benchmarks.table import Figure, Size
from benchmarks.timing import raced
from spiking import Events
from spiking.io import as_array
from spiking.models.sfnn import S1, Patterns, Tempotrons, compete, gabor_bank
from spiking.models.sfnn.gabor import FILTER_SIZES

FORGETTING, READOUTS = 10.0, 12
# The peers take seconds on larger inputs.
EVENTS: dict[Size, int] = {"small": 500, "usual": 3_000, "tenfold": 30_000}
PATTERNS: dict[Size, int] = {"small": 4, "usual": 16, "tenfold": 160}


def rings() -> Iterator[tuple[Size, Events]]:
    for size, count in EVENTS.items():
        yield size, moving_ring(count, 120, 100, count / 150_000, SEED)


def our_s1_and_c1(events: Events) -> np.ndarray:
    layer, state = S1(events.width, events.height, FORGETTING), None
    edges = np.linspace(0, len(events), READOUTS + 1).astype(int)
    for start, stop in pairwise(edges):
        state = layer.push(events, state, slice(start, stop))
        winners = compete(layer.maps(state, events.t[stop - 1]))
    return winners


def numpy_s1_and_c1(events: Events) -> np.ndarray:
    """A NumPy patch update per event, with all 16 maps at once and lazy forgetting."""
    bank = np.ascontiguousarray(gabor_bank().transpose(1, 2, 0), np.float32)
    signed, shape = (-bank, bank), (events.height + 8, events.width + 8)
    maps, touched = np.zeros((*shape, 16), np.float32), np.zeros((*shape, 1), np.float32)
    clock = ((events.t - events.start_us) * FORGETTING / 1e6).tolist()
    rows = list(zip(clock, events.x.tolist(), events.y.tolist(), events.p.tolist(), strict=True))
    edges = np.linspace(0, len(events), READOUTS + 1).astype(int)
    for start, stop in pairwise(edges):
        for now, x, y, p in rows[start:stop]:
            patch, last = maps[y : y + 9, x : x + 9], touched[y : y + 9, x : x + 9]
            loss = now - last
            patch -= np.maximum(np.minimum(patch, loss), -loss)
            patch += signed[p]
            last.fill(now)
        strengths = np.maximum(np.abs(maps) - (now - touched), 0)[4:-4, 4:-4].transpose(2, 0, 1)
        maxima = np.array(
            [maximum_filter(*pair) for pair in zip(strengths, FILTER_SIZES, strict=True)]
        )
        winners = strengths * (strengths >= np.maximum(maxima, 0.2))
    return winners


def s1_and_c1(_: Path | None) -> Iterator[Figure]:
    for size, events in rings():
        ours, peer = partial(our_s1_and_c1, events), partial(numpy_s1_and_c1, events)
        assert np.isclose(ours(), peer(), atol=1e-3).mean() > 0.999
        yield raced("`sfnn`'s features", size, ours, {"NumPy, per event": peer})


def time_surfaces(_: Path | None) -> Iterator[Figure]:
    for size, events in rings():
        ours, sensor = TimeSurfaces(events.width, events.height), (*events.sensor[:2], 2)
        settings = ours.cell, 2 * ours.radius + 1, ours.window_us, ours.tau_us, "exp"
        peer = partial(to_averaged_timesurface_numpy, as_array(events), sensor, *settings)
        yield raced("`hats`'s features", size, partial(ours, events), {"tonic": peer})


def tempotron_epoch(size: Size, spikes: int = 250, inputs: int = 12_000) -> Figure:
    count = PATTERNS[size]
    batch = min(count, 16)  # larger ones are slower
    random = np.random.default_rng(SEED)
    draws = [(random.integers(0, inputs, spikes), random.random(spikes)) for _ in range(count)]
    patterns = Patterns.of(draws)
    times, addresses = torch.tensor(patterns.times), torch.tensor(patterns.addresses).long()
    weights = random.normal(0, 0.1, (100, inputs)).astype(np.float32)
    ours, peer = Tempotrons(weights), Tempotron(inputs, 100, 1.0, 0.1, 0.025)
    peer.weight.data = torch.tensor(weights)
    optimiser = torch.optim.SGD(peer.parameters(), 0.1)

    def new_targets() -> np.ndarray:
        """Drawn for each epoch, so that there are always errors to correct."""
        return random.integers(0, 10, count)[:, None] == np.arange(100) // 10

    def peer_epoch() -> None:
        signs = torch.tensor(2.0 * new_targets() - 1).float()
        for start in range(0, count, batch):
            rows = slice(start * spikes, (start + batch) * spikes)
            peaks = peer(times[rows], addresses[rows], torch.arange(batch + 1) * spikes)[0]
            optimiser.zero_grad()
            torch.relu(signs[start : start + batch] * (1 - peaks)).sum().backward()
            optimiser.step()

    def our_epoch() -> None:
        ours.train(patterns, new_targets(), 0.1)

    return raced("an epoch", size, our_epoch, {"SpikingJelly": peer_epoch})


def svm_training(size: Size) -> Figure:
    data = spiking.dataset(manifest(size))
    surfaces, targets = TimeSurfaces(*data.recordings[0].sensor[:2], 6), data.labels.astype(int)
    rows = np.sqrt([surfaces(clip)["surfaces"].ravel() for clip in data.recordings])
    rows = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())
    peers = {
        f"`LinearSVC`, {form}": partial(LinearSVC(dual=form == "dual").fit, rows, targets)
        for form in ("dual", "primal")
    }
    return raced(
        "training on `hats`'s features",
        size,
        lambda: train_svm(rows.copy(), targets, CLASSES, targets, penalty=1),
        peers,
    )


FEATURES = {
    "s1-c1": s1_and_c1,
    "tempotron": lambda _: map(tempotron_epoch, PATTERNS),
    "time-surfaces": time_surfaces,
    "svm": lambda _: map(svm_training, CLIPS),
}
