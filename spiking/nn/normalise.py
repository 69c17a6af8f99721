"""Keeping a deep spiking network's activity healthy without batch norm.

Batch statistics would stop the kernels from taking one sample at a time, and no chip has them.
Instead each neuron's weights train as a zero-mean direction and a gain, and the gains start from
the data. Afterwards both are folded back into plain weights.
"""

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


class _DirectionAndGain(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.log_gain = nn.Parameter(weight.new_zeros(len(weight)))

    @classmethod
    def keeping(cls, weight: Tensor) -> "_DirectionAndGain":
        """One whose gains are those of `weight`."""
        rows, kept = weight.flatten(1), cls(weight)
        kept.log_gain.copy_((rows - rows.mean(1, keepdim=True)).norm(dim=1).clamp(min=1e-6).log())
        return kept

    def forward(self, direction: Tensor) -> Tensor:
        columns = direction.movedim(0, -1)
        flat = columns.reshape(-1, len(direction))
        # Inputs are never negative, so on a busy scene any mean weight would drown the pattern.
        gain, eps = self.log_gain.exp() * len(flat) ** -0.5, 1e-12 / len(flat)
        # A batch norm of the weights centres and scales them in one operation.
        flat = torch.batch_norm(flat, gain, None, None, None, True, 0.0, eps, False)
        return flat.view(columns.shape).movedim(-1, 0)


def _calibrate(layer: Any, inputs: tuple[Any, ...]) -> None:
    deviation = layer.forward(inputs[0])[0].std()
    if deviation > 0:
        layer.parametrizations.weight[0].log_gain += torch.log(_INITIAL_DRIVE / deviation)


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
            parts = (_DirectionAndGain.keeping if is_trained else _DirectionAndGain)(layer.weight)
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
