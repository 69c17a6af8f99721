"""Containers of layers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn.backends import run_stages
from spiking.nn.dynamics import NeuronState, run_steps
from spiking.nn.fusion import chain_from
from spiking.nn.layers import Layer
from spiking.nn.neurons import Neurons
from spiking.nn.stage import each_step


def call(layer: nn.Module, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """Call one of our layers, or apply any other torch module to every step."""
    return layer(x, state) if isinstance(layer, Layer) else (each_step(layer, x), None)


def firing_rates(state: Any) -> list[Tensor]:
    """Return the firing rate of each spiking layer during the call that returned `state`.

    Parameters
    ----------
    state : tuple or NeuronState
        The state that a layer or a network returned.

    Returns
    -------
    list of Tensor of shape (batch,)
        Spikes per neuron and time step, in layer order. They are differentiable, so they can be
        used to regularise activity.
    """
    if isinstance(state, NeuronState):
        return [] if state.rate is None else [state.rate]
    parts = state if isinstance(state, tuple) else ()
    return [rate for part in parts for rate in firing_rates(part)]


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
        layers = list(self)
        states = [None] * len(layers) if state is None else list(state)
        if len(states) != len(layers):
            raise SpikingError(f"This state is for {len(states)} layers, not {len(layers)}.")
        position = 0
        while position < len(layers):
            stages, indices, end = chain_from(layers, position, has_pixels=x.ndim == 5)
            if not stages:
                x, states[position] = call(layers[position], x, states[position])
                position += 1
                continue
            x, new_states = run_stages(stages, x, [i if i is None else states[i] for i in indices])
            for index, new_state in zip(indices, new_states, strict=True):
                if index is not None:
                    states[index] = new_state
            position = end
        return x, tuple(states)


class Residual(Layer):
    """A residual connection: `output = body(x) + shortcut(x)`.

    Parameters
    ----------
    body : torch.nn.Module
    shortcut : torch.nn.Module, optional
        Must give the same shape as `body`. The default is the identity.

    Notes
    -----
    The state is the pair `(body state, shortcut state)`.
    """

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, tuple[Any, Any]]:
        body_state, shortcut_state = state or (None, None)
        body_output, body_state = call(self.body, x, body_state)
        shortcut_output, shortcut_state = call(self.shortcut, x, shortcut_state)
        return body_output + shortcut_output, (body_state, shortcut_state)


class RecurrentState(NamedTuple):
    """The neurons' state, and their last output, of shape `(batch, 1, ...)`."""

    neurons: NeuronState
    output: Tensor


class Recurrent(Layer):
    """Recurrently connected neurons: `output[t] = neurons(x[t] + feedback(output[t - 1]))`.

    The output before the first step is zero. Steps run one at a time, in plain torch.

    Parameters
    ----------
    neurons : Neurons
        For example `LIF()`.
    feedback : torch.nn.Module
        A stateless module that keeps the shape of a step, such as `Linear(n, n)`.

    Examples
    --------
    >>> network = Sequential(Linear(700, 128), Recurrent(LIF(), Linear(128, 128)))
    """

    def __init__(self, neurons: Neurons, feedback: nn.Module) -> None:
        super().__init__()
        self.neurons = neurons
        self.feedback = feedback

    def forward(
        self, x: Tensor, state: RecurrentState | None = None
    ) -> tuple[Tensor, RecurrentState]:
        neuron_state, output = state or (None, torch.zeros_like(x[:, :1]))
        dynamics, outputs = self.neurons.dynamics(), []
        for drive in x.split(1, dim=1):
            fed_back, _ = call(self.feedback, output)
            output, neuron_state = run_steps(drive + fed_back, neuron_state, dynamics)
            outputs.append(output)
        joined = torch.cat(outputs, 1)
        assert neuron_state is not None
        if neuron_state.rate is not None:
            neuron_state = neuron_state._replace(rate=joined.flatten(1).mean(1))
        return joined, RecurrentState(neuron_state, output)
