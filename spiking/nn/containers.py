"""Layers made of other layers."""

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
    """Each spiking layer's `(batch,)` rate in the call that returned `state`, with gradients."""
    if isinstance(state, NeuronState):
        return [] if state.rate is None else [state.rate]
    parts = state if isinstance(state, tuple) else ()
    return [rate for part in parts for rate in firing_rates(part)]


class Sequential(Layer, nn.Sequential):
    """Layers in a row, fused into our kernels. Its state has one item for each layer.

    A torch module that is not a `Layer` is applied to every step.
    """

    def forward(
        self, x: Tensor, state: tuple[Any, ...] | None = None
    ) -> tuple[Tensor, tuple[Any, ...]]:
        layers = list(self)
        states = [None] * len(layers) if state is None else list(state)
        if len(states) != len(layers):
            raise SpikingError(f"This state is for {len(states)} layers, not {len(layers)}.")
        at = 0
        while at < len(layers):
            stages, indices, end = chain_from(layers, at, has_pixels=x.ndim == 5)
            if not stages:
                x, states[at] = call(layers[at], x, states[at])
                at += 1
                continue
            x, advanced = run_stages(stages, x, [i if i is None else states[i] for i in indices])
            for index, new_state in zip(indices, advanced, strict=True):
                if index is not None:
                    states[index] = new_state
            at = end
        return x, tuple(states)


class Residual(Layer):
    """`body(x) + shortcut(x)`, where the shortcut is `x` itself unless one is given."""

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, tuple[Any, Any]]:
        body_state, shortcut_state = state or (None, None)
        through_body, body_state = call(self.body, x, body_state)
        through_shortcut, shortcut_state = call(self.shortcut, x, shortcut_state)
        return through_body + through_shortcut, (body_state, shortcut_state)


class RecurrentState(NamedTuple):
    neurons: NeuronState
    output: Tensor


class Recurrent(Layer):
    """Neurons whose input also gets `feedback` of their own output from the step before.

    `feedback` keeps the shape and has no memory, as `Linear(n, n)` does. Each step waits for the
    last one, so this layer runs in plain torch.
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
