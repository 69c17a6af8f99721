"""Layers without memory: torch's own, applied to every step."""

from typing import Any

import torch
from torch import Tensor, nn

from spiking.nn.cpu.packing import kernel_order
from spiking.nn.stage import each_step


class Layer(nn.Module):
    """A module called as `output, state = layer(x, state)`, where no state means at rest.

    `x` is `(batch, time, channel, height, width)` or `(batch, time, feature)`.
    """


class _EachStep(Layer):
    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:
        return each_step(super().forward, x if x.is_floating_point() else x.float()), None


class _Synapses(_EachStep):
    weight: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.weight = nn.Parameter(kernel_order(self.weight.detach()))


class Conv2d(_Synapses, nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d` at every step."""


class Linear(_Synapses, nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear` at every step."""


class BatchNorm2d(_EachStep, nn.BatchNorm2d):  # type: ignore[misc]
    """Batch norm whose statistics pool over batch, time and space."""


class AvgPool2d(_EachStep, nn.AvgPool2d):  # type: ignore[misc]
    """`torch.nn.AvgPool2d` at every step. `divisor_override=1` makes it a sum."""


class MaxPool2d(_EachStep, nn.MaxPool2d):
    """`torch.nn.MaxPool2d` at every step."""


class Flatten(_EachStep, nn.Flatten):  # type: ignore[misc]
    """Each step as a vector, in channel, row, column order."""


class Dropout(Layer, nn.Dropout):
    """Dropout that silences the same neurons at every step of a call."""

    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:  # type: ignore[override]
        if not self.training:
            return x, None
        return x * nn.functional.dropout(torch.ones_like(x[:, :1]), self.p), None
