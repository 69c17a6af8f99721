"""What a fitted model tells of its inside: its costs, spikes and voltages."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spiking.energy import DEFAULT_HARDWARE, LayerWork, hardware_named

Spikes = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Costs:
    """A model's size and its mean work per clip. None stands for what it cannot count.

    Attributes
    ----------
    parameters : int
    accumulates, multiply_accumulates : float or None
        Effective operations: products whose input and weight are both non-zero.
    spike_sparsity : float or None
        The fraction of neuron steps without a spike.
    firing_rates : dict of str to float
        Spikes per neuron and step, by layer.
    layers : dict of str to LayerWork
        The work by layer. By default the operations are those of one layer, "all".
    dead, saturated : dict of str to float
        By layer, the fraction of neurons that never fire, and that fire in over 90% of the steps.
    """

    parameters: int
    accumulates: float | None = None
    multiply_accumulates: float | None = None
    spike_sparsity: float | None = None
    firing_rates: dict[str, float] = field(default_factory=dict)
    layers: dict[str, LayerWork] = field(default_factory=dict, repr=False)
    dead: dict[str, float] = field(default_factory=dict, repr=False)
    saturated: dict[str, float] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.layers and (self.accumulates, self.multiply_accumulates) != (None, None):
            self.layers["all"] = LayerWork(self.accumulates or 0, self.multiply_accumulates or 0)

    def joules(self, hardware: str = DEFAULT_HARDWARE) -> float | None:
        """The estimated energy per clip, on "45nm", "operations" or "loihi"."""
        return hardware_named(hardware).joules(self.layers.values()) if self.layers else None

    @classmethod
    def of_layers(cls, parameters: int, layers: dict[str, LayerWork]) -> "Costs":
        """Costs whose operations are the sums over `layers`."""
        accumulates = sum(work.accumulates for work in layers.values())
        multiplies = sum(work.multiply_accumulates for work in layers.values())
        return cls(parameters, accumulates, multiplies, layers=layers)


class Trace(NamedTuple):
    """A layer's neurons over one window.

    Attributes
    ----------
    times_us : ndarray of shape (step,)
        The start of each step, since the clip began.
    voltages : ndarray of shape (step, neuron)
        The first state variable, before any reset.
    spikes : ndarray of shape (step, neuron)
        Whether each neuron fired.
    """

    times_us: np.ndarray
    voltages: np.ndarray
    spikes: np.ndarray
