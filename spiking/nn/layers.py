"""Stateless layers: torch's own, applied to every time step."""

from typing import Any

import torch
from torch import Tensor, nn

from spiking.nn.cpu.packing import kernel_order
from spiking.nn.stage import each_step


class Layer(nn.Module):
    """Base class of modules that are called as `output, state = layer(x, state)`.

    `x` has shape `(batch, time, channel, height, width)` or `(batch, time, feature)`. A state of
    None starts every neuron at rest. Passing the returned state to the next call continues the
    sequence. A layer keeps no hidden state, so there is nothing to reset.

    Subclass it, and implement `forward(x, state=None)`, for a layer that needs the time axis.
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
    """A 2D convolution of every time step: `output[:, t] = weight ⋆ x[:, t] + bias`.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size, stride, padding : int or (int, int)
        In pixels, as (vertical, horizontal).
    dilation, groups, bias, padding_mode
        As for `torch.nn.Conv2d`.

    Notes
    -----
    The input is `(batch, time, in_channels, height, width)` and the output is
    `(batch, time, out_channels, out_height, out_width)`. The state is None.
    """


class Linear(_Synapses, nn.Linear):  # type: ignore[misc]
    """A fully connected layer at every time step: `output[:, t] = x[:, t] @ weight.T + bias`.

    Parameters
    ----------
    in_features, out_features : int
    bias : bool, default=True

    Notes
    -----
    The input is `(batch, time, in_features)` and the output is
    `(batch, time, out_features)`. The state is None.
    """


class BatchNorm2d(_EachStep, nn.BatchNorm2d):  # type: ignore[misc]
    """Batch norm with statistics over batch, time, height and width.

        output = (x - mean) / sqrt(variance + eps) * weight + bias

    Parameters
    ----------
    num_features : int
        The number of channels of the `(batch, time, channel, height, width)` input.
    eps, momentum, affine, track_running_stats
        As for `torch.nn.BatchNorm2d`.
    """


class AvgPool2d(_EachStep, nn.AvgPool2d):  # type: ignore[misc]
    """Average pooling of every time step of `(batch, time, channel, height, width)` input.

    Parameters
    ----------
    kernel_size, stride, padding : int or (int, int)
        In pixels. The stride defaults to `kernel_size`.
    divisor_override : int, optional
        Divide each window's sum by this instead of by its area. 1 gives sum pooling.
    ceil_mode, count_include_pad
        As for `torch.nn.AvgPool2d`.
    """


class MaxPool2d(_EachStep, nn.MaxPool2d):
    """Max pooling of every time step of `(batch, time, channel, height, width)` input.

    Parameters
    ----------
    kernel_size, stride, padding : int or (int, int)
        In pixels. The stride defaults to `kernel_size`.
    dilation, ceil_mode
        As for `torch.nn.MaxPool2d`.
    """


class Flatten(_EachStep, nn.Flatten):  # type: ignore[misc]
    """Flatten every time step in channel, row, column order.

    Notes
    -----
    The input is `(batch, time, channel, height, width)` and the output is
    `(batch, time, channel * height * width)`. The state is None.
    """


class Dropout(Layer, nn.Dropout):
    """Dropout with one mask for all time steps of a call: `output = x * mask / (1 - p)`.

    Parameters
    ----------
    p : float, default=0.5
        The probability that a neuron is dropped during training.
    """

    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:  # type: ignore[override]
        if not self.training:
            return x, None
        return x * nn.functional.dropout(torch.ones_like(x[:, :1]), self.p), None
