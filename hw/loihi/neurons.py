"""The neurons of Lava's fixed-point processes, as their integer constants.

Below, `a` is a neuron's summed input, and `D(x, d) = x (4096 - d) / 4096`, rounded toward zero.
In each, `vth` is the threshold in the units of the weights.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

DECAY_UNIT = 4096
# The state has 24 bits, of which this many are fractional.
FRACTION_BITS = 6
MAX_STATE = 2**23 - 1
MAX_SHIFT = 15

_MAX_THRESHOLD = 2**17 - 1


def _within(high: int, low: int = 0) -> Any:
    return field(metadata={"range": (low, high)})


class _Binary:
    """Neurons whose spikes have no size."""

    is_graded: ClassVar[bool] = False
    max_drive: ClassVar[int] = 2**15 - 1
    max_bias: ClassVar[int] = 4095
    fraction_bits: ClassVar[int] = FRACTION_BITS


class _Graded:
    """Neurons whose spikes are integers."""

    is_graded: ClassVar[bool] = True
    max_drive: ClassVar[int] = MAX_STATE
    max_bias: ClassVar[int] = 2**15 - 1
    fraction_bits: ClassVar[int] = 0


@dataclass(frozen=True)
class LIF(_Binary):
    """Lava's `LIF`.

    u = D(u, du + 1) + 64 a        which wraps at 24 bits
    v = D(v, dv) + u + 64 bias     which saturates at 24 bits
    spike = v > 64 vth, and then v = 0
    """

    du: int = _within(DECAY_UNIT - 1)
    dv: int = _within(DECAY_UNIT - 1)
    vth: int = _within(_MAX_THRESHOLD)


@dataclass(frozen=True)
class AdaptiveLIF(_Binary):
    """Lava's `ATRLIF`, with no current, and with a refractory state that decays as the voltage.

    v, r, rise = D(v, dv) + 64 (a + bias), D(r, dv), D(rise, dtheta)
    theta = 64 vth + 1 + rise
    spike = v - r >= theta, and then r += 2 theta and rise += jump
    """

    dv: int = _within(DECAY_UNIT - 1)
    dtheta: int = _within(DECAY_UNIT - 1)
    jump: int = _within((4096 << FRACTION_BITS) - 1)
    vth: int = _within(4095)


@dataclass(frozen=True)
class ResonateAndFire(_Binary):
    """Lava's `RF_IZ`. Each product is divided by 4096 and rounded toward zero.

    real, imag = cos real - sin imag, sin real + cos imag + 64 a     which saturate at 24 bits
    spike = imag > 64 vth, and then real = 0 and imag = 64 vth
    """

    max_bias: ClassVar[int] = 0

    cos: int = _within(DECAY_UNIT, -DECAY_UNIT)
    sin: int = _within(DECAY_UNIT, -DECAY_UNIT)
    vth: int = _within(_MAX_THRESHOLD)


@dataclass(frozen=True)
class SigmaDelta(_Graded):
    """Lava's `SigmaDelta`.

    total += a
    change = relu(total + bias) - sent
    if |change| >= vth, then sent += change and spike = change >> shift
    """

    shift: int = _within(MAX_SHIFT)
    vth: int = _within(MAX_STATE)


@dataclass(frozen=True)
class GradedLIF(_Graded):
    """Lava's `SigmaDelta`, reset at every step: `spike = relu(a + bias) >> shift`.

    `GradedReluVec` cannot round, and leaves that to a weight exponent, which `Conv` ignores.
    """

    shift: int = _within(MAX_SHIFT)

    @property
    def vth(self) -> int:
        return 1 << self.shift


ChipNeurons = LIF | AdaptiveLIF | ResonateAndFire | SigmaDelta | GradedLIF


def message_scale(neurons: ChipNeurons) -> float:
    """The integer that stands for a spike of size 1 from float neurons with a threshold of 1."""
    return neurons.vth / 2**neurons.shift if isinstance(neurons, SigmaDelta) else 1
