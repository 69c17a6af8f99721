"""Keeping a deep spiking network's activity healthy without batch norm.

Batch statistics would stop the kernels from taking one sample at a time, and no chip has them.
Instead each neuron's weights train as a zero-mean direction and a gain, and the gains start from
the data. Afterwards both are folded back into plain weights.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from spiking.nn.cpu.packing import kernel_order
from spiking.nn.neuron import Neuron

# The standard deviation of a layer's initial input, in thresholds. About 5% of neurons then fire.
_INITIAL_DRIVE = 0.7
# A silent neuron's gain would grow without end, and leave the others no bits of a chip's weights.
_MAX_LEAD = math.log(3)


class _DirectionAndGain(nn.Module):
    """A neuron's gain is its `first_gain`, times the exponential of a learned `growth`."""

    def __init__(self, weight: Tensor, is_trained: bool) -> None:
        super().__init__()
        rows = weight.flatten(1)
        own = (rows - rows.mean(1, keepdim=True)).norm(dim=1).clamp(min=1e-6)
        self.first_gain = nn.Buffer(
            (own if is_trained else torch.ones_like(own)) * rows.shape[1] ** -0.5
        )
        self.growth = nn.Parameter(torch.zeros_like(own))

    def forward(self, direction: Tensor) -> Tensor:
        columns = direction.movedim(0, -1)
        flat = columns.reshape(-1, len(direction))
        growth = self.growth.clamp(max=self.growth.detach().mean() + _MAX_LEAD)
        # Inputs are never negative, so on a busy scene any mean weight would drown the pattern.
        gain, eps = self.first_gain * growth.exp(), 1e-12 / len(flat)
        # A batch norm of the weights centres and scales them in one operation.
        flat = torch.batch_norm(flat, gain, None, None, None, True, 0.0, eps, False)
        return flat.view(columns.shape).movedim(-1, 0)


def _calibrate(layer: Any, inputs: tuple[Any, ...]) -> None:
    deviation = layer.forward(inputs[0])[0].std()
    if deviation > 0:
        layer.parametrizations.weight[0].first_gain *= _INITIAL_DRIVE / deviation


def peak_drives(network: nn.Module, x: Tensor) -> dict[str, float]:
    """The largest input that each layer of neurons gets in one step of the batch `x`."""
    peaks: dict[str, float] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        peaks[name] = max(peaks.get(name, 0), inputs[0].abs().max().item())

    with torch.inference_mode(), ExitStack() as hooks:
        for name, layer in network.named_modules():
            if isinstance(layer, Neuron):
                hook = partial(record, name.replace(".", "_"))
                hooks.enter_context(layer.register_forward_pre_hook(hook))
        network(x)
    return peaks


@contextmanager
def normalised_weights(network: nn.Module, x: Tensor, is_trained: bool = False) -> Iterator[None]:
    """Train `network` within this. Unless it `is_trained`, its gains are set on the batch `x`."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    layers = [layer for layer in layers if layer.weight.requires_grad]
    with torch.no_grad(), ExitStack() as hooks:
        for layer in layers:
            parts = _DirectionAndGain(layer.weight, is_trained)
            # Directions start at unit length, so one learning rate suits any number of inputs.
            layer.weight.div_(layer.weight.flatten(1).norm(dim=1).mean())
            parametrize.register_parametrization(layer, "weight", parts)
            if not is_trained:
                hooks.enter_context(layer.register_forward_pre_hook(_calibrate))
        network.eval()(x)
    try:
        yield
    finally:
        for layer in layers:
            if parametrize.is_parametrized(layer):  # unless a compression has folded both
                parametrize.remove_parametrizations(layer, "weight")
            layer.weight = nn.Parameter(kernel_order(layer.weight.detach()))
