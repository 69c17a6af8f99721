"""The one model of energy: each layer's counted work, at the prices of a named hardware profile."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from spiking.errors import unknown

DEFAULT_HARDWARE = "45nm"
FLOAT_BITS = 32
_PICOJOULE = 1e-12

# Horowitz (2014), for a 45 nm process. A multiplier's energy follows the product of its widths.
_FLOAT_ADD, _FLOAT_MULTIPLY = 0.9 * _PICOJOULE, 3.7 * _PICOJOULE
_INTEGER_ADD, _INTEGER_MULTIPLY_PER_BIT_PAIR = 0.1 * _PICOJOULE, 3.1 * _PICOJOULE / 32**2
_MEMORY_PER_BIT = 10 * _PICOJOULE / 64
# Only non-zero values travel between layers, so each needs an address.
_ADDRESS_BITS = 16
# Intel has published none for Loihi 2. These are Loihi 1's, as quoted from Davies et al. 2018.
LOIHI_JOULES_PER = {"synaptic_operation": 23.6e-12, "neuron_update": 81e-12, "spike": 1.7e-12}


@dataclass
class LayerWork:
    """What a layer of synapses and its neurons do for one clip.

    Attributes
    ----------
    accumulates, multiply_accumulates : float
        Products whose input and weight are both non-zero. An accumulate's input is a binary spike.
    neuron_updates : float
        One for each neuron and step, or for each unit of a CNN.
    state_updates : float
        One for each variable, such as a voltage, that a neuron keeps from step to step.
    inputs, spikes : float
        The non-zero values that the layer gets, and the spikes that it fires.
    input_bits, weight_bits : float
        32 stands for floating point.
    """

    accumulates: float = 0.0
    multiply_accumulates: float = 0.0
    neuron_updates: float = 0.0
    state_updates: float = 0.0
    inputs: float = 0.0
    spikes: float = 0.0
    input_bits: float = FLOAT_BITS
    weight_bits: float = FLOAT_BITS

    @property
    def operations(self) -> float:
        return self.accumulates + self.multiply_accumulates

    def per(self, clips: float) -> "LayerWork":
        """The mean work, if this is that of so many clips."""
        values = vars(self).items()
        return LayerWork(**{k: v if k.endswith("_bits") else v / clips for k, v in values})

    @classmethod
    def mean(cls, runs: Sequence["LayerWork"]) -> "LayerWork":
        return cls(*(sum(getattr(one, f.name) for one in runs) / len(runs) for f in fields(cls)))


class Energy(NamedTuple):
    """Joules, by what they are spent on."""

    synapses: float
    neurons: float = 0.0
    traffic: float = 0.0


class Hardware(NamedTuple):
    """A way to price work, and a few sentences on its assumptions and its source."""

    price: Callable[[LayerWork], Energy]
    description: str
    needs_spikes: bool = False

    def joules(self, layers: Iterable[LayerWork]) -> float:
        return sum(sum(self.price(work)) for work in layers)


def _digital(work: LayerWork) -> Energy:
    add, multiply, leak = _FLOAT_ADD, _FLOAT_MULTIPLY, _FLOAT_MULTIPLY
    if work.weight_bits < FLOAT_BITS:
        per_bit = _INTEGER_MULTIPLY_PER_BIT_PAIR * work.weight_bits
        add, multiply, leak = _INTEGER_ADD, per_bit * work.input_bits, per_bit * FLOAT_BITS
    # A value between layers, like a neuron's state, is written once and read once.
    passed_bits = work.inputs * (work.input_bits + _ADDRESS_BITS) + work.state_updates * FLOAT_BITS
    return Energy(
        work.operations * add + work.multiply_accumulates * multiply,
        work.neuron_updates * add + work.state_updates * (leak + add),
        (work.operations * work.weight_bits + 2 * passed_bits) * _MEMORY_PER_BIT,
    )


def _operations_alone(work: LayerWork) -> Energy:
    return Energy(work.operations * _FLOAT_ADD + work.multiply_accumulates * _FLOAT_MULTIPLY)


def _loihi(work: LayerWork) -> Energy:
    counts = work.operations, work.neuron_updates, work.spikes
    return Energy(*(n * one for n, one in zip(counts, LOIHI_JOULES_PER.values(), strict=True)))


HARDWARE = {
    "45nm": Hardware(
        _digital,
        "Digital logic that skips zeros, at 45 nm (Horowitz 2014). An add costs 0.9 pJ and a "
        "multiply 3.7 pJ; with weight_bits, 0.1 pJ and 3.1 pJ for 32 × 32 bits. Each operation "
        "reads its weight, and each activation and neuron state is written and read, at 10 pJ for "
        "64 bits of a small SRAM.",
    ),
    "operations": Hardware(
        _operations_alone,
        "The figure that most papers give: 0.9 pJ an accumulate and 4.6 pJ a multiply-accumulate "
        "(32-bit, 45 nm; Horowitz 2014). Neurons and memory are free, which favours spikes.",
    ),
    "loihi": Hardware(
        _loihi,
        "Loihi 1's pre-silicon figures (Davies et al. 2018), as we know of none for Loihi 2: 23.6 "
        "pJ a synaptic operation, 81 pJ a neuron update and 1.7 pJ a spike, memory included.",
        needs_spikes=True,
    ),
}


def hardware_named(name: str) -> Hardware:
    if name not in HARDWARE:
        raise unknown("hardware profile", name, HARDWARE)
    return HARDWARE[name]
