"""Stateless layers: torch's own, applied to every time step."""

from typing import Any

import torch
from torch import Tensor, nn

from spiking.nn.stage import each_step, with_rate_gradient


class Layer(nn.Module):
    """Base class of modules that are called as `output, state = layer(x, state)`.

    `x` has shape `(batch, time, channel, ...)`, such as `(batch, time, feature)`. A state of
    None starts every neuron at rest. Passing the returned state to the next call continues the
    sequence. A layer keeps no hidden state, so there is nothing to reset.

    Subclass it, and implement `forward(x, state=None)`, for a layer that needs the time axis.
    """


def with_safe_layout(x: Tensor, module: nn.Module) -> Tensor:
    """`x`, made contiguous if `module` could crash on the channels-last order that layers return.

    On AVX2 processors, torch 2.14 segfaults in the backward pass of a strided 1x1 convolution with
    fewer than 8 input channels in that order.
    """
    for layer in module.modules() if x.is_cpu else ():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and max(layer.stride) > 1:
            return x.contiguous()
    return x


def call(layer: nn.Module, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """Call one of our layers, or apply any other torch module to every step."""
    if isinstance(layer, Layer):
        return layer(x, state)
    return each_step(layer, with_safe_layout(x, layer)), None


class _EachStep(Layer):
    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:
        x = with_safe_layout(x if x.is_floating_point() else x.float(), self)
        return each_step(super().forward, x), None


class Conv2d(_EachStep, nn.Conv2d):
    """A 2D convolution of every time step: `output[:, t] = weight ⋆ x[:, t] + bias`.

    Parameters
    ----------
    in_channels, out_channels : int
    kernel_size, stride, padding : int or (int, int)
        In pixels, as (vertical, horizontal).
    dilation, groups, bias, padding_mode
        As for `torch.nn.Conv2d`.

    Attributes
    ----------
    rate_gradient : bool, default=False
        If set, every step of the input gets the mean gradient of all the steps. The layers before
        then learn how often to fire but not when, and a CPU computes that gradient only once.

    Notes
    -----
    The input is `(batch, time, in_channels, height, width)` and the output is
    `(batch, time, out_channels, out_height, out_width)`. The state is None.
    """

    rate_gradient = False

    def forward(self, x: Tensor, state: None = None) -> tuple[Tensor, None]:  # type: ignore[override]
        return super().forward(with_rate_gradient(x) if self.rate_gradient else x)


class Linear(_EachStep, nn.Linear):  # type: ignore[misc]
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


class BatchNorm1d(_EachStep, nn.BatchNorm1d):  # type: ignore[misc]
    """Batch norm with statistics over batch, time and any length.

    Parameters
    ----------
    num_features : int
        The number of channels of the `(batch, time, channel)` input, which may have a length too.
    eps, momentum, affine, track_running_stats
        As for `torch.nn.BatchNorm1d`.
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
