"""Synaptic delays, which give a feed-forward network a memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spiking.errors import SpikingError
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
        longest, length = max(self.steps), x.shape[1]
        if state is None:
            state = x.new_zeros(len(x), longest, *x.shape[2:])
        # The CPU kernels keep time and channel innermost, so copies in that order are contiguous.
        history = torch.cat([part.movedim((1, 2), (-2, -1)) for part in (state, x)], -2)
        copies = [history.narrow(-2, longest - step, length) for step in self.steps]
        output, state = torch.cat(copies, -1), history.narrow(-2, length, longest)
        return output.movedim((-2, -1), (1, 2)), state.movedim((-2, -1), (1, 2))

    def extra_repr(self) -> str:
        return f"steps={self.steps}"
