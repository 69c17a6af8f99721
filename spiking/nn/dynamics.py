"""The neuron's equations in plain torch: the reference for every kernel."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from spiking.errors import SpikingError
from spiking.nn.surrogates import Surrogate


class NeuronState(NamedTuple):
    """The state that a neuron layer carries from one call to the next.

    Attributes
    ----------
    voltage : Tensor of shape (batch, channel, ...)
        The membrane potential after the last step and its reset, in the units of the threshold.
    current : Tensor of shape (batch, channel, ...) or None
        The synaptic current, for current-based neurons.
    rate : Tensor of shape (batch,) or None
        Spikes per neuron and time step during the call that returned this state. It is None for
        neurons that never fire.
    """

    voltage: Tensor
    current: Tensor | None = None
    rate: Tensor | None = None


class Dynamics(NamedTuple):
    """A neuron layer's constants, each of shape `(1,)` or `(channel,)`.

    Without `current_decay`, the input is the current. Without `threshold`, the neuron never fires
    and outputs its voltage. Without `reset_drop`, a spike resets the voltage to zero.
    """

    decay: Tensor
    current_decay: Tensor | None = None
    threshold: Tensor | None = None
    reset_drop: Tensor | None = None
    surrogate: Surrogate = Surrogate()

    @property
    def constants(self) -> tuple[Tensor | None, ...]:
        return self[:4]


def step(drive: Tensor, state: NeuronState, dynamics: Dynamics) -> tuple[Tensor, NeuronState]:
    """One time step on `(batch, channel, ...)` input. No gradient passes through the reset.

    current = current_decay * current + drive
    voltage = decay * voltage + current
    spike   = voltage > threshold, and then voltage = 0, or voltage - reset_drop
    """
    per_channel = (-1, *[1] * (drive.ndim - 2))
    decay = dynamics.decay.view(per_channel)
    current = None
    if dynamics.current_decay is not None:
        if state.current is not None:
            drive = dynamics.current_decay.view(per_channel) * state.current + drive
        current = drive
    voltage = decay * state.voltage + drive
    if dynamics.threshold is None:
        return voltage, NeuronState(voltage, current)
    spikes = dynamics.surrogate.spike(voltage - dynamics.threshold.view(per_channel))
    drop = (
        voltage if dynamics.reset_drop is None else dynamics.reset_drop.detach().view(per_channel)
    )
    return spikes, NeuronState(voltage - drop * spikes.detach(), current)


def run_steps(
    drive: Tensor, state: NeuronState | None, dynamics: Dynamics
) -> tuple[Tensor, NeuronState]:
    """Apply `step` to `(batch, time, channel, ...)` input. No state means a zero state."""
    if state is None:
        state = NeuronState(torch.zeros_like(drive[:, 0]))
    check_state_shape(state.voltage, drive[:, 0].shape)
    outputs = []
    for drive_now in drive.unbind(1):
        output, state = step(drive_now, state, dynamics)
        outputs.append(output)
    stacked = torch.stack(outputs, 1)
    if dynamics.threshold is not None:
        state = state._replace(rate=stacked.mean(tuple(range(1, stacked.ndim))))
    return stacked, state


def check_state_shape(state: Tensor, shape: tuple[int, ...]) -> None:
    if state.shape != shape:
        raise SpikingError(
            f"This state is for input of shape {tuple(state.shape)}, not {tuple(shape)}. "
            "Pass no state to start a new batch from rest."
        )


def check_constant_sizes(sizes: Iterable[int], channels: int) -> None:
    if wrong := sorted(set(sizes) - {0, 1, channels}):
        raise SpikingError(
            f"A layer of {channels} channels needs 1 or {channels} values of each constant, "
            f"not {wrong[0]}."
        )
