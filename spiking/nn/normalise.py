"""Keeping a deep spiking network's activity healthy without batch norm.

Batch statistics would stop the kernels from taking one sample at a time, and no chip has them.
Instead each neuron's weights train as a direction and a gain, and the gains start from the data.
Afterwards both are folded back into plain weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from spiking.nn.cpu.chain import kernel_order


class _DirectionAndGain(nn.Module):
    def __init__(self, weight: Tensor, centres: bool) -> None:
        super().__init__()
        self.centres = centres
        self.log_gain = nn.Parameter(weight.new_zeros(len(weight)))

    def forward(self, direction: Tensor) -> Tensor:
        columns = direction.movedim(0, -1)
        flat = columns.reshape(-1, len(direction))
        if self.centres:
            flat = flat - flat.mean(0)
        flat = flat * (self.log_gain.exp() * (flat.square().sum(0) + 1e-12).rsqrt())
        return flat.view(columns.shape).movedim(-1, 0)


@contextmanager
def normalised_weights(
    network: nn.Module, x: Tensor, drive: float = 0.7, centres=True, norm=1.0
) -> Iterator[None]:
    """Train within this. On the batch `x`, each layer's drive starts with the spread `drive`."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    layers = [layer for layer in layers if layer.weight.requires_grad]

    def calibrate(layer: Any, inputs: tuple[Any, ...]) -> None:
        spread = layer.forward(inputs[0])[0].std()
        if spread > 0:
            layer.parametrizations.weight[0].log_gain += torch.log(drive / spread)

    hooks = []
    for layer in layers:
        with torch.no_grad():
            layer.weight *= norm * 3**0.5
        parametrize.register_parametrization(
            layer, "weight", _DirectionAndGain(layer.weight, centres)
        )
        hooks.append(layer.register_forward_pre_hook(calibrate))
    with torch.no_grad():
        network.eval()(x)
    for hook in hooks:
        hook.remove()
    try:
        yield
    finally:
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight")
            layer.weight = nn.Parameter(kernel_order(layer.weight.detach()))
