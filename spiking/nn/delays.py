"""Synaptic delays, which give a feed-forward network a memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spiking.errors import SpikingError
from spiking.nn.dynamics import check_state_shape
from spiking.nn.layers import Layer


class Delay(Layer):
    """Delayed copies of the input, side by side as channels.

    A dense layer or a convolution after it has one synapse for each input and each delay, which
    makes it a causal convolution over time. The state is the latest steps of input.

    Parameters
    ----------
    steps : sequence of int
        Each copy's delay in time steps. Copy `k` of `C` channels has the channels from `k * C`.

    Examples
    --------
    >>> layers = Sequential(Delay([0, 4, 8]), Linear(3 * 700, 128), LIF())
    """

    def __init__(self, steps: Sequence[int]) -> None:
        super().__init__()
        if not len(steps) or any(step < 0 or step != int(step) for step in steps):
            raise SpikingError(f"Delays are whole numbers of steps, from 0, not {steps!r}.")
        self.steps = tuple(map(int, steps))

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return delayed(x, self.steps, state)

    def extra_repr(self) -> str:
        return f"steps={self.steps}"


def delayed(x: Tensor, steps: Sequence[int], state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The output and the new state of `Delay(steps)`."""
    longest, length = max(steps), x.shape[1]
    if state is None:
        state = x.new_zeros(x.shape[0], longest, *x.shape[2:])
    check_state_shape(state, (x.shape[0], longest, *x.shape[2:]))
    # The CPU kernels keep time and channel innermost, so copies in that order are contiguous.
    history = torch.cat([part.movedim((1, 2), (-2, -1)) for part in (state, x)], -2)
    output = _Taps.apply(history, tuple(longest - step for step in steps), longest)
    state = history.narrow(-2, length, longest)
    return output.movedim((-2, -1), (1, 2)), state.movedim((-2, -1), (1, 2))


class _Taps(torch.autograd.Function):
    """Overlapping slices of `(..., time, channel)`, side by side.

    Their gradients add up in one tensor, where torch would fill a whole one for each slice.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(history: Tensor, starts: tuple[int, ...], longest: int) -> Tensor:
        length = history.shape[-2] - longest
        return torch.cat([history.narrow(-2, start, length) for start in starts], -1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        history, ctx.starts, _ = inputs
        ctx.shape = history.shape

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        total = grad_output.new_zeros(ctx.shape)
        for start, grad_tap in zip(ctx.starts, grad_output.chunk(len(ctx.starts), -1), strict=True):
            total.narrow(-2, start, grad_tap.shape[-2]).add_(grad_tap)
        return total, None, None
