"""A sequence of layers, run as fused chains."""

from typing import Any

from torch import Tensor, nn

from spiking.nn.backends import run_stages
from spiking.nn.containers import flat_states, layer_states, nested_state
from spiking.nn.fusion import chain_from
from spiking.nn.layers import Layer, call


class Sequential(Layer, nn.Sequential):
    """A sequence of layers, fused into CPU or GPU kernels where possible.

    Parameters
    ----------
    *layers : torch.nn.Module, or one OrderedDict of them
        A module that is not a `Layer` is applied to every time step separately.

    Notes
    -----
    The state is a tuple with one item per layer, which is None for a stateless layer.

    Examples
    --------
    >>> network = Sequential(Linear(700, 256), LIF(), Linear(256, 20), LeakyReadout())
    >>> output, state = network(torch.rand(4, 100, 700))
    >>> output.shape
    torch.Size([4, 100, 20])
    """

    def forward(
        self, x: Tensor, state: tuple[Any, ...] | None = None
    ) -> tuple[Tensor, tuple[Any, ...]]:
        layers, position = list(self), 0
        states = layer_states(layers, state)
        while position < len(layers):
            # The kernels take only pictures and vectors.
            stages, _, end = chain_from(layers if x.ndim in (3, 5) else [], position, x.ndim == 5)
            if not stages:
                x, states[position] = call(layers[position], x, states[position])
                position += 1
                continue
            fused = range(position, end)
            firsts: list[Any] = [None] * len(stages)
            if state is not None:
                given = (one for at in fused for one in flat_states(layers[at], states[at]))
                firsts = [stage.dynamics and next(given) for stage in stages]
            x, results = run_stages(stages, x, firsts)
            new = (one for stage, one in zip(stages, results, strict=True) if stage.dynamics)
            states[position:end], position = [nested_state(layers[at], new) for at in fused], end
        return x, tuple(states)
