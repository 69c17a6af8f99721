"""Spiking networks on the CPU, against snnTorch, Norse and SpikingJelly.

Each network is first trained on real recordings, and the peers then get its weights. Each peer runs
eagerly, and SpikingJelly also under `torch.compile`, whole or layer by layer. A training step
includes the loss and AdamW.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import spiking
from benchmarks.peer_networks import PEERS, PeerNetwork
from benchmarks.table import Figure
from benchmarks.timing import once, race
from spiking import nn
from spiking.nn.freezing import frozen
from spiking.nn.normalise import normalised_weights
from spiking.training.loop import Recipe, Trainer, train

BATCH = 32
BOTH = "whole", "neurons"

compiled = partial(torch.compile, dynamic=False)
torch.compiler.config.recompile_limit = 64


class Case(NamedTuple):
    """`layers` takes the shape of one step and the number of classes. None is `snn` itself."""

    data: str
    steps: int
    layers: Callable[[tuple[int, ...], int], list[torch.nn.Module]] | None
    batch: int = BATCH
    updates: int = 150
    firing: float | None = None
    compiles: tuple[str, ...] = ("neurons",)


def with_readout(layers, shape, outputs):
    features = nn.Sequential(*layers)(torch.zeros(1, 1, *shape))[0].numel()
    return [*layers, nn.Flatten(), nn.Linear(features, outputs, bias=False)]


def strided(*channels):
    """Convolutions that each halve the picture, with exact gradients and spiking outputs."""

    def layers(shape, classes):
        made, sizes = [], [5] + [3] * len(channels)
        for inputs, outputs, size in zip((2, *channels), channels, sizes, strict=False):
            made += [nn.Conv2d(inputs, outputs, size, 2, size // 2, bias=False), nn.LIF()]
        return [*with_readout(made, shape, 8 * classes), nn.LIF()]

    return layers


def pooled(shape, classes):
    """The network of most tutorials: convolution, LIF and average pooling, twice."""
    made = []
    for inputs, outputs in ((2, 16), (16, 32)):
        made += [nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False), nn.LIF(), nn.AvgPool2d(2)]
    return with_readout(made, shape, classes)


def dense(shape, classes):
    return [nn.Linear(shape[0], 512, bias=False), nn.LIF(), nn.Linear(512, classes, bias=False)]


STRIDED = strided(32, 64, 64)
CASES = {
    "snn": Case("nmnist", 8, None, compiles=BOTH),
    "pooled": Case("nmnist", 30, pooled, compiles=BOTH),
    "dense-100": Case("flat", 100, dense, compiles=("whole",)),
    "dense-300": Case("flat", 300, dense, compiles=()),
    "odd-channels": Case("nmnist", 8, strided(13, 27, 50)),
    "128x128": Case("dvs128", 8, STRIDED, batch=16, updates=60),
    "346x260": Case("davis346", 8, STRIDED, batch=4, updates=30),
    "30%-firing": Case("nmnist", 8, STRIDED, firing=0.3),
}


def load(folder, case):
    """Count frames as `(clip, height, width, time, channel)`, and each clip's class."""
    if case.data in ("nmnist", "flat"):
        data, every = spiking.dataset(folder / "nmnist/Train"), 1 + case.steps // 50
    else:
        data = spiking.dataset(folder / "dvs128_objects/manifest.csv", clip_us=200_000)
        every = 8 if case.data == "dvs128" else 32
    counts = np.stack(
        [spiking.encode(c, "count", bins=case.steps) for c in data.recordings[::every]]
    )
    if case.data == "davis346":  # real DVS128 clips, tiled to that sensor's size
        counts = np.tile(counts, (3, 3))[..., :260, :346]
    samples = (
        counts.reshape(*counts.shape[:2], -1)
        if case.data == "flat"
        else counts.transpose(0, 3, 4, 1, 2)
    )
    targets = np.unique(data.labels[::every], return_inverse=True)[1]
    return np.ascontiguousarray(samples.clip(max=8), np.uint8), targets


def time_first(batch):
    return batch.permute(0, 3, 4, 1, 2) if batch.ndim == 5 else batch


def objective(forward, classes):
    def loss_and_logits(batch, targets):
        logits = 10 * forward(batch).unflatten(1, (classes, -1)).mean(2)
        return torch.nn.functional.cross_entropy(logits, targets), logits

    return loss_and_logits


def trained(case, samples, targets, classes, x):
    torch.manual_seed(0)
    network = nn.Sequential(*case.layers(tuple(time_first(x).shape[2:]), classes))
    epochs = max(case.updates * case.batch // len(samples), 1)
    with normalised_weights(network, time_first(x)):
        learn = objective(lambda batch: network(time_first(batch))[0].mean(1), classes)
        train(network, learn, samples, targets, classes, Recipe(epochs, case.batch, 0.02))
    if case.firing:
        for end in range(2, len(network)):
            if isinstance(network[end - 1], nn.LIF):
                while network[:end](time_first(x))[0].mean() < case.firing:
                    weight = network[end - 2].weight.data
                    weight += 0.02 * weight.abs()
    return network


def prepare(folder, case):
    """Each contestant as `(module, function to mean outputs, its input)`, and the targets."""
    samples, labels = load(folder, case)
    classes = labels.max() + 1
    chosen = np.linspace(0, len(samples) - 1, case.batch, dtype=int)
    x = torch.tensor(samples[chosen]).float()
    if case.layers is None:
        data = spiking.dataset(folder / "nmnist/Train")
        model = spiking.model("snn").fit(data.recordings, data.labels)
        counts = np.concatenate([model.inputs(data.recordings[i])[:1] for i in chosen])
        ours, x = model.network_, torch.tensor(counts).permute(0, 3, 4, 1, 2).float()
        x = x.contiguous()
    else:
        ours = trained(case, samples, labels, classes, x)
    entries = {"ours": (ours, lambda batch: ours(time_first(batch))[0].mean(1), lambda n: x[:n])}
    by_time = x.movedim(-2, 0)
    for name, make_neuron in PEERS.items():
        peer = PeerNetwork(ours, make_neuron)
        entries[name] = peer, peer, lambda n: by_time[:, :n].contiguous()
        expected = entries["ours"][1](x)
        assert (peer(by_time.contiguous()) - expected).abs().mean() < 0.01 * expected.abs().mean()
    eager, _, inputs = entries["SpikingJelly"]
    if "whole" in case.compiles:
        entries["SpikingJelly, compiled whole"] = eager, compiled(eager), inputs
    if "neurons" in case.compiles:
        peer = PeerNetwork(ours, lambda *neuron: compiled(PEERS["SpikingJelly"](*neuron)))
        entries["SpikingJelly, compiled neurons"] = peer, peer, inputs
    rates = [f"{rate.mean():.0%}" for rate in nn.firing_rates(ours(time_first(x))[1])]
    activity = f"input {(x > 0).float().mean():.1%}, firing {' '.join(rates)}"
    return entries, torch.eye(classes)[labels[chosen]], activity


def training_step(module, forward, inputs, targets):
    # With no learning rate the weights stay as trained, and all keep firing alike.
    trainer = Trainer(module, objective(forward, targets.shape[1]), Recipe(1, len(targets), 0.0))
    return partial(trainer.step, inputs(len(targets)), targets)


def inference(case, name, forward, inputs, size):
    # Without gradients, torch.compile does not finish on 30 steps in minutes; with them it does.
    mode = torch.enable_grad if "compiled" in name and case.steps > 16 else torch.no_grad
    return partial(mode()(forward), inputs(size))


def as_loaded(entry, size):
    """Inference with the fixed weights of a model's file, which needs no torch."""
    module, forward, inputs = entry
    x = time_first(inputs(size)).numpy()
    network = frozen(module, x.shape[2:])
    assert np.allclose(network(x).mean(1), forward(inputs(size)).detach(), atol=1e-4)
    return lambda: network(x).mean(1)


def tensor_megabytes(step):
    """The most that a peer's tensors hold at once, which leaves out what the allocator wastes."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    records = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(records, key=lambda e: e.start_ns())]).max() / 1e6


def keep_freed_memory():
    """By default glibc returns large tensors to the system, and peers then pay for page faults."""
    trim_threshold, most_maps = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_maps, 0)


def figures(name, folder):
    if folder is None:
        return
    keep_freed_memory()
    torch.compiler.reset()
    case = CASES[name]
    entries, targets, activity = prepare(folder, case)
    steps = {key: training_step(*entry, targets) for key, entry in entries.items()}
    times = race(steps, 1.5)
    entries["ours"][0].zero_grad()
    ours, leanest = once(steps.pop("ours"))[1], min(map(tensor_megabytes, steps.values()))
    work = f"training step ({activity}; the leanest peer takes {leanest:.0f} MB)"
    yield Figure(work, "real", times, ours)
    if name == "snn":
        eager = {key: seconds for key, seconds in times.items() if "compiled" not in key}
        yield Figure("the same, against eager peers", "real", eager)
    for size in (case.batch, 1) if name in ("snn", "pooled") else ():
        calls = {key: inference(case, key, *entry[1:], size) for key, entry in entries.items()}
        times = race(calls | {"loaded": as_loaded(entries["ours"], size)}, 0.6)
        loaded = times.pop("loaded")
        yield Figure(f"inference, batch {size}", "real", times)
        yield Figure(f"batch {size}, as a loaded model runs it", "real", times | {"ours": loaded})


# The default network is in `headline`.
FEATURES = {name: partial(figures, name) for name in CASES if name != "snn"}
