"""Residual and recurrent layers, and the states of layers within layers."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn.backends import run_stages
from spiking.nn.delays import Delay
from spiking.nn.dynamics import RecurrentState, run_steps
from spiking.nn.layers import Layer, call
from spiking.nn.neuron import Neuron
from spiking.nn.overrides import is_fusable
from spiking.nn.stage import Stage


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
    if hasattr(state, "rate"):
        return [] if state.rate is None else [state.rate]
    parts = state if isinstance(state, tuple) else ()
    return [rate for part in parts for rate in firing_rates(part)]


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


class Recurrent(Layer):
    """Recurrently connected neurons: `output[t] = neurons(x[t] + feedback(output[t - 1]))`.

    The output before the first step is zero. With `Linear` feedback, it runs in the CPU kernel.

    Parameters
    ----------
    neurons : Neuron
        For example `LIF()`, or a subclass with its own `forward`.
    feedback : torch.nn.Module
        A stateless module that keeps the shape of a step, such as `Linear(n, n)`.

    Examples
    --------
    >>> network = Sequential(Linear(700, 128), Recurrent(LIF(), Linear(128, 128)))
    """

    def __init__(self, neurons: Neuron, feedback: nn.Module) -> None:
        super().__init__()
        if any(isinstance(layer, Neuron | Delay) for layer in feedback.modules()):
            raise SpikingError("The feedback of a loop can hold no neurons and no delays.")
        self.neurons = neurons
        self.feedback = feedback

    @property
    def has_plain_neurons(self) -> bool:
        return isinstance(self.neurons, Neuron) and is_fusable(self.neurons)

    @property
    def fits_a_stage(self) -> bool:
        is_dense = isinstance(self.feedback, nn.Linear) and is_fusable(self.feedback)
        return is_dense and self.has_plain_neurons

    def stage_fields(self) -> dict[str, Any]:
        weights = {"feedback": self.feedback.weight, "feedback_bias": self.feedback.bias}
        return {"dynamics": self.neurons.dynamics(), **weights}

    def forward(
        self, x: Tensor, state: RecurrentState | None = None
    ) -> tuple[Tensor, RecurrentState]:
        if self.fits_a_stage and x.ndim == 3:
            output, (new_state,) = run_stages([Stage(**self.stage_fields())], x, [state])
            return output, new_state
        x = x if x.is_floating_point() else x.float()
        if self.has_plain_neurons:  # for a single step, torch has less overhead than the kernels
            return run_steps(x, state, self.neurons.dynamics(), self._feed_back)
        neuron_state, output = state or (None, torch.zeros_like(x[:, :1]))
        outputs, rates = [], []
        for drive in x.split(1, dim=1):
            drive = drive + call(self.feedback, output)[0]
            output, neuron_state = call(self.neurons, drive, neuron_state)
            outputs.append(output)
            rates += firing_rates(neuron_state)
        if rates and neuron_state is not None and hasattr(neuron_state, "rate"):
            neuron_state = neuron_state._replace(rate=torch.stack(rates).mean(0))
        return torch.cat(outputs, 1), RecurrentState(neuron_state, output)

    def _feed_back(self, output: Tensor) -> Tensor:
        return call(self.feedback, output[:, None])[0][:, 0]


_WITH_NEURONS = Neuron, Recurrent


def layer_states(layers: Sequence[nn.Module], state: Any) -> list[Any]:
    """The state of each of a container's layers."""
    states = [None] * len(layers) if state is None else list(state)
    if len(states) != len(layers):
        raise SpikingError(f"This state is for {len(states)} layers, not {len(layers)}.")
    return states


def flat_states(layer: nn.Module, state: Any) -> Iterator[Any]:
    """The state of each layer of neurons within a fused layer, in order."""
    if isinstance(layer, _WITH_NEURONS):
        yield state
    elif parts := _parts(layer):
        for part, own in zip(parts, layer_states(parts, state), strict=True):
            yield from flat_states(part, own)


def nested_state(layer: nn.Module, states: Iterator[Any]) -> Any:
    """The inverse of `flat_states`."""
    if isinstance(layer, _WITH_NEURONS):
        return next(states)
    return tuple([nested_state(part, states) for part in _parts(layer)]) or None


def _parts(layer: nn.Module) -> list[nn.Module]:
    if isinstance(layer, Residual):
        return [layer.body, layer.shortcut]
    return list(layer) if isinstance(layer, nn.Sequential) else []
