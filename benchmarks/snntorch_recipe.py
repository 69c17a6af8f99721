"""N-MNIST from files to a trained network, as a careful user of snnTorch would do it by hand."""

from itertools import pairwise

import numpy as np
import snntorch
import torch
from torch import nn
from torch.nn import functional

from benchmarks.peer_networks import unrolled

STEPS, STEP_US, SIDE = 12, 26_000, 34
CHANNELS, EPOCHS, BATCH = (2, 16, 32, 64), 30, 32
# The largest turn in radians, change of scale, and shifts as fractions of half the view.
CHANGES = torch.tensor([0.25, 0.125, 0.125, 0.125])


def frames(paths):
    """`(clip, time, polarity, height, width)` counts."""
    shape, clips = (STEPS, 2, SIDE, SIDE), []
    for path in paths:
        x, y, high, middle, low = np.fromfile(path, np.uint8).reshape(-1, 5).T.astype(int)
        step = (((high & 127) << 16 | middle << 8 | low) // STEP_US).clip(max=STEPS - 1)
        cells = np.ravel_multi_index((step, high >> 7, y, x), shape)
        clips.append(np.bincount(cells, minlength=np.prod(shape)).reshape(shape))
    return torch.from_numpy(np.stack(clips)).float()


def moved(batch):
    turn, zoom, across, down = (CHANGES * (2 * torch.rand(len(batch), 4) - 1)).T
    cos, sin = (1 + zoom) * turn.cos(), turn.sin()
    matrices = torch.stack([cos, -sin, across, sin, cos, down], 1).unflatten(1, (2, 3))
    pictures = batch.flatten(1, 2)
    places = functional.affine_grid(matrices, pictures.shape, align_corners=False)
    return functional.grid_sample(pictures, places, "nearest", align_corners=False).view_as(batch)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.synapses, self.cells = nn.ModuleList(), nn.ModuleList()
        for (inputs, outputs), size in zip(pairwise(CHANNELS), (5, 3, 3), strict=True):
            convolution = nn.Conv2d(inputs, outputs, size, 2, size // 2)
            self.synapses.append(nn.Sequential(convolution, nn.BatchNorm2d(outputs)))
            self.cells.append(snntorch.Leaky(0.7, reset_mechanism="zero"))
        self.readout = nn.Linear(CHANNELS[-1] * 5 * 5, 10)

    def forward(self, batch):
        spikes = batch.transpose(0, 1)
        for synapses, cell in zip(self.synapses, self.cells, strict=True):
            drive = synapses(spikes.flatten(0, 1)).unflatten(0, (STEPS, -1))
            spikes = unrolled(cell, drive, torch.zeros_like(drive[0]))
        return self.readout(spikes.flatten(2)).mean(0)


def trained(paths, digits):
    torch.manual_seed(0)
    counts, network = frames(paths), Network()
    batches = [one for _ in range(EPOCHS) for one in torch.randperm(len(digits)).split(BATCH)]
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
    for chosen in batches:
        logits = network(moved(counts[chosen]))
        optimizer.zero_grad()
        functional.cross_entropy(logits, digits[chosen], label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    return network.eval()
