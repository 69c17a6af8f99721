"""Training with pruned and quantised weights, by the straight-through estimator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

SYNAPSE_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d


def synapse_layers(network: nn.Module) -> list[nn.Module]:
    """The dense layers and convolutions, in the order in which they were added."""
    return [layer for layer in network.modules() if isinstance(layer, SYNAPSE_LAYERS)]


def pruned(rows: Tensor, fraction: float) -> Tensor:
    """Each row with this fraction of its smallest values as zero. One is always left."""
    count = min(math.ceil(fraction * rows.shape[1]), rows.shape[1] - 1)
    # A top-k has no ties, which weights that were quantised before are full of.
    return rows.scatter(1, rows.abs().topk(count, largest=False, sorted=False).indices, 0)


def quantised(rows: Tensor, bits: int) -> Tensor:
    """Each row as signed integers of `bits` bits, times a scale of its own. Zeros stay zero."""
    sizes, largest = rows.abs(), 2 ** (bits - 1) - 1
    mean = sizes.sum(1, keepdim=True) / (rows != 0).sum(1, keepdim=True).clamp(min=1)
    if bits == 1:
        return rows.sign() * mean
    # With few levels, a scale that spans the largest weight would round most others to zero.
    scale = torch.minimum(sizes.amax(1, keepdim=True) / largest, 2 * mean / math.sqrt(largest))
    return (rows / scale.clamp(min=1e-20)).round().clamp(-largest, largest) * scale


class _Compression(nn.Module):
    def __init__(self, pruning: float, bits: int | None) -> None:
        super().__init__()
        self.pruning, self.bits = pruning, bits

    def forward(self, weight: Tensor) -> Tensor:
        rows = weight.detach().flatten(1)
        rows = pruned(rows, self.pruning) if self.pruning else rows
        rows = quantised(rows, self.bits) if self.bits else rows
        # The first term is zero. It carries the gradient, and the weight's order in memory.
        return (weight - weight.detach()) + rows.view(weight.shape)


@contextmanager
def compressed_weights(network: nn.Module, pruning: float, bits: int | None) -> Iterator[None]:
    """Train `network` within this. Afterwards its weights are the compressed ones."""
    layers = synapse_layers(network) if pruning or bits else []
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", _Compression(pruning, bits))
    try:
        yield
    finally:
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight")
