"""The simulator, SFNN's stages, HATS and the linear SVM, each against its fastest alternative.

Run: python benchmarks/event_driven.py IMAGES.npz
"""

import sys
from functools import partial
from itertools import pairwise
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch
from scipy.ndimage import maximum_filter
from sklearn.svm import LinearSVC
from spikingjelly.timing_based.neuron import Tempotron
from timing import print_header, print_row, race
from tonic.functional import to_averaged_timesurface_numpy

from baselines.hats import TimeSurfaces
from baselines.linear_svm import train_svm
from spiking import Events
from spiking.data.simulated import simulated
from spiking.models.sfnn import S1, Patterns, Tempotrons, compete, gabor_bank
from spiking.models.sfnn.gabor import FILTER_SIZES
from spiking.parallel import parallel_map
from spiking.simulate import film_folder

FORGETTING, READOUTS = 10.0, 12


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


def race_features(name: str, events: Events) -> None:
    assert np.isclose(our_s1_and_c1(events), numpy_s1_and_c1(events), atol=1e-3).mean() > 0.999
    ours, peer = partial(our_s1_and_c1, events), partial(numpy_s1_and_c1, events)
    print_row(f"S1 and C1, {name}", race({"ours": ours, "NumPy per event": peer}))


def race_hats(title: str, events: Events) -> None:
    records = np.empty(len(events), [(name, int) for name in "txyp"])
    for name in "txyp":
        records[name] = getattr(events, name)
    size, surfaces = (events.width, events.height, 2), TimeSurfaces(events.width, events.height)
    settings = surfaces.cell, 2 * surfaces.radius + 1, surfaces.window_us, surfaces.tau_us, "exp"
    peer = partial(to_averaged_timesurface_numpy, records, size)
    times = race({"ours": lambda: surfaces(events), "tonic": lambda: peer(*settings)})
    print_row(f"HATS features, {title}", times)


def race_tempotron(count: int = 128, spikes: int = 300, inputs: int = 16_384) -> None:
    random = np.random.default_rng(0)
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

    def peer_epoch(batch: int) -> None:
        signs = torch.tensor(2.0 * new_targets() - 1).float()
        for start in range(0, count, batch):
            rows = slice(start * spikes, (start + batch) * spikes)
            peaks = peer(times[rows], addresses[rows], torch.arange(batch + 1) * spikes)[0]
            optimiser.zero_grad()
            torch.relu(signs[start : start + batch] * (1 - peaks)).sum().backward()
            optimiser.step()

    candidates = {f"SpikingJelly, batch {n}": partial(peer_epoch, n) for n in (16, 128)}
    candidates["ours"] = lambda: ours.train(patterns, new_targets(), 0.1)
    print_row(f"Tempotron epoch, {count} patterns of {spikes} spikes", race(candidates))


def race_svm(rows: np.ndarray, targets: np.ndarray) -> None:
    rows = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())
    candidates = {
        "ours": lambda: train_svm(rows.copy(), targets, targets.max() + 1, targets, penalty=1),
        "LinearSVC, dual": lambda: LinearSVC(dual=True).fit(rows, targets),
        "LinearSVC, primal": lambda: LinearSVC(dual=False).fit(rows, targets),
    }
    print_row(f"Linear SVM, {len(rows)} x {rows.shape[1]} HATS features", race(candidates))


def time_simulator(images: np.ndarray, labels: np.ndarray) -> None:
    with TemporaryDirectory() as folder:
        np.savez(f"{folder}/images.npz", images=images, labels=labels)
        started = perf_counter()
        filmed = film_folder(f"{folder}/images.npz", f"{folder}/out")
        seconds = perf_counter() - started
    print(f"\nSimulator, to files: {filmed.recordings / seconds:.0f} recordings a second")


def main(path: str) -> None:
    archive = np.load(path)
    picks = np.linspace(0, len(archive["labels"]) - 1, 500).astype(int)
    images, labels = archive["images"][picks], archive["labels"][picks]
    recordings = simulated(images, labels).recordings
    typical = sorted((one.events() for one in recordings[::25]), key=len)[10]
    print_header()
    for events in (typical.between(0, 50_000), typical):
        race_features(f"{len(events):,} events", events)
        race_hats(f"{len(events):,} events", events)
    race_tempotron()
    found = parallel_map(TimeSurfaces(128, 128, 6, downsample=3), recordings)
    race_svm(np.sqrt([features["surfaces"].ravel() for features in found]), labels)
    time_simulator(images, labels)


if __name__ == "__main__":
    main(sys.argv[1])
