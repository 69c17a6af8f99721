"""Neurons from the literature, beyond LIF. Each constant is a number, or one for each channel."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from spiking.errors import SpikingError
from spiking.nn.neuron import Neuron
from spiking.nn.neurons import LIF, Constant, CubaLIF, Decay, as_constant
from spiking.nn.surrogates import Surrogate

# With this many levels, graded spikes have in effect no upper limit.
UNLIMITED_LEVELS = 2**15 - 1


def _constant(value: Constant, learn: bool = False) -> Tensor:
    return nn.Parameter(as_constant(value)) if learn else nn.Buffer(as_constant(value))


class AdaptiveLIF(Neuron):
    """LIF neurons whose threshold rises with each spike (Bellec et al. 2018).

        voltage = decay * voltage + x
        rise    = rise_decay * rise
        spike   = voltage > threshold + rise
        after a spike: voltage -= 2 * (threshold + rise), and rise += jump

    The reset is that of Lava's `ATRLIF`. With `learn_decay`, both decays are trained.
    """

    variables = ("voltage", "rise")

    def __init__(
        self,
        decay: Constant = 0.5,
        threshold: Constant = 1.0,
        *,
        jump: Constant = 0.2,
        rise_decay: Constant = 0.9,
        surrogate: str | Surrogate = "atan",
        learn_decay: bool = False,
    ) -> None:
        super().__init__(surrogate)
        self.decay, self.rise_decay = Decay(decay, learn_decay), Decay(rise_decay, learn_decay)
        self.threshold, self.jump = _constant(threshold), _constant(jump)

    def step(self, x: Tensor, voltage: Tensor, rise: Tensor) -> tuple[Tensor, ...]:
        voltage, rise = self.decay.value * voltage + x, self.rise_decay.value * rise
        spike = self.fire(voltage - (limit := self.threshold + rise))
        return spike, voltage - (2 * limit * spike).detach(), rise + self.jump * spike


class AdaptiveCurrentLIF(Neuron):
    """SE-adLIF: LIF neurons with a coupled current, which can oscillate (Baronig et al. 2025).

        voltage = decay * voltage + x - (1 - decay) * current
        spike   = voltage > threshold, after which voltage = 0
        pull    = coupling * voltage + jump * spike
        current = current_decay * current + (1 - current_decay) * pull

    The paper's factor on `x` is left to the weights. With `learn_decay`, both decays, `coupling`
    and `jump` are trained.
    """

    variables = ("voltage", "current")

    def __init__(
        self,
        decay: Constant = 0.5,
        threshold: Constant = 1.0,
        *,
        current_decay: Constant = 0.9,
        coupling: Constant = 2.0,
        jump: Constant = 2.0,
        surrogate: str | Surrogate = "atan",
        learn_decay: bool = False,
    ) -> None:
        super().__init__(surrogate)
        self.decay, self.threshold = Decay(decay, learn_decay), _constant(threshold)
        self.current_decay = Decay(current_decay, learn_decay)
        self.coupling, self.jump = _constant(coupling, learn_decay), _constant(jump, learn_decay)

    def step(self, x: Tensor, voltage: Tensor, current: Tensor) -> tuple[Tensor, ...]:
        decay, kept = self.decay.value, self.current_decay.value
        voltage = decay * voltage + x - (1 - decay) * current
        spike = self.fire(voltage - self.threshold)
        voltage = voltage * (1 - spike.detach())
        # A negative coupling could make the voltage grow without bound.
        pull = self.coupling.clamp(min=0) * voltage + self.jump * spike
        return spike, voltage, kept * current + (1 - kept) * pull


class ResonateAndFire(Neuron):
    """Damped oscillators, which prefer input that repeats every `period` steps (Izhikevich 2001).

        current + i voltage = decay * exp(2πi / period) * (current + i voltage) + i x
        spike = voltage > threshold, after which current = 0 and voltage = threshold

    This is Lava's `RF_IZ`. With `learn_decay`, the decay and the period are trained.
    """

    variables = ("voltage", "current")

    def __init__(
        self,
        decay: Constant = 0.8,
        threshold: Constant = 1.0,
        *,
        period: Constant = 8.0,
        surrogate: str | Surrogate = "atan",
        learn_decay: bool = False,
    ) -> None:
        super().__init__(surrogate)
        if not (as_constant(period) >= 2).all():
            raise SpikingError(f"A period is at least 2 steps, not {period!r}.")
        self.decay, self.threshold = Decay(decay, learn_decay), _constant(threshold)
        self.angle = _constant(2 * math.pi / as_constant(period), learn_decay)

    def step(self, x: Tensor, voltage: Tensor, current: Tensor) -> tuple[Tensor, ...]:
        cos, sin = self.decay.value * self.angle.cos(), self.decay.value * self.angle.sin()
        voltage, current = sin * current + cos * voltage + x, cos * current - sin * voltage
        spike = self.fire(voltage - self.threshold)
        return (
            spike,
            torch.where(spike > 0, self.threshold, voltage),
            current * (1 - spike.detach()),
        )


class GradedLIF(Neuron):
    """LIF neurons whose spikes are whole numbers, as in I-LIF (Luo et al. 2024), but rounded down.

        voltage = decay * voltage + x
        spike   = floor(voltage / threshold), from 0 to levels
        after a spike: voltage -= threshold * spike

    The gradient passes straight through the rounding, within that range.
    """

    variables = ("voltage",)

    def __init__(
        self,
        decay: Constant = 0.5,
        threshold: Constant = 1.0,
        *,
        levels: int = 7,
        learn_decay: bool = False,
    ) -> None:
        super().__init__()
        self.decay, self.threshold = Decay(decay, learn_decay), _constant(threshold)
        self.levels = levels

    def step(self, x: Tensor, voltage: Tensor) -> tuple[Tensor, ...]:
        voltage = self.decay.value * voltage + x
        level = (voltage / self.threshold).clamp(0, self.levels + 0.5)
        spike = level.floor() + (level - level.detach())
        return spike, voltage - (self.threshold * spike).detach()


class IAF(Neuron):
    """Integrate-and-fire neurons with no leak, as in sinabs and on SynSense's Speck.

        voltage = voltage + x
        spike   = floor(voltage / threshold), from 0 to levels
        voltage = max(voltage - threshold * spike, lowest)

    `lowest` defaults to minus the threshold. The gradient passes straight through the rounding.
    """

    variables = ("voltage",)

    def __init__(
        self,
        threshold: Constant = 1.0,
        *,
        lowest: Constant | None = None,
        levels: int = UNLIMITED_LEVELS,
    ) -> None:
        super().__init__()
        self.threshold, self.levels = _constant(threshold), _constant(levels)
        self.lowest = _constant(-self.threshold if lowest is None else lowest)

    def step(self, x: Tensor, voltage: Tensor) -> tuple[Tensor, ...]:
        voltage = voltage + x
        level = torch.minimum((voltage / self.threshold).relu(), self.levels + 0.5)
        spike = level.floor() + (level - level.detach())
        return spike, torch.maximum(voltage - (self.threshold * spike).detach(), self.lowest)


class SigmaDelta(Neuron):
    """ReLU units that take changes and send changes (O'Connor and Welling 2017).

        total  = total + x
        change = relu(total + bias) - sent
        spike  = change where |change| >= threshold, else 0
        sent   = sent + spike

    This is Lava's `SigmaDelta`. The gradient passes straight through the threshold.
    """

    variables = ("total", "sent")

    def __init__(self, threshold: Constant = 0.25, *, bias: Constant = 0.0) -> None:
        super().__init__()
        self.threshold, self.bias = _constant(threshold), _constant(bias)

    def step(self, x: Tensor, total: Tensor, sent: Tensor) -> tuple[Tensor, ...]:
        total = total + x
        change = (total + self.bias).relu() - sent
        spike = change - torch.where(change.abs() >= self.threshold, 0, change).detach()
        return spike, total, sent + spike


class Izhikevich(Neuron):
    """The simple model of cortical neurons (Izhikevich 2003), in steps of 1 ms.

        dv/dt = 0.04 v² + 5 v + 140 - u + gain * x     in two half steps, in mV, and at least -100
        du/dt = a (b v - u)
        spike = v > 30, after which v = c and u += d

    The state holds `v` and `u` less their values at rest. The defaults are for regular spiking.
    No gradient passes through the square, since it would explode.
    """

    variables = ("voltage", "recovery")

    def __init__(
        self,
        a: Constant = 0.02,
        b: Constant = 0.2,
        c: Constant = -65.0,
        d: Constant = 8.0,
        *,
        gain: float = 1.0,
        surrogate: str | Surrogate = "atan",
    ) -> None:
        super().__init__(surrogate)
        self.a, self.b, self.c, self.d = map(_constant, (a, b, c, d))
        self.gain, self.rest = (
            gain,
            _constant((self.b - 5 - ((5 - self.b) ** 2 - 22.4).sqrt()) / 0.08),
        )
        if self.rest.isnan().any():
            raise SpikingError(
                f"An Izhikevich neuron has a rest only if b is under 0.267, not {b!r}."
            )

    def step(self, x: Tensor, voltage: Tensor, recovery: Tensor) -> tuple[Tensor, ...]:
        drive, peak = self.gain * x - recovery, 30 - self.rest
        for _ in range(2):
            upswing = 0.04 * voltage.detach() ** 2
            voltage = voltage + 0.5 * (upswing + (0.08 * self.rest + 5) * voltage + drive)
            voltage = voltage.clamp(min=-100 - self.rest)
        spike = self.fire(voltage / peak - 1)
        # As in the paper's figures, a spike's top is cut off at the peak.
        recovery = recovery + self.a * (self.b * torch.minimum(voltage, peak) - recovery)
        voltage = torch.where(spike > 0, self.c - self.rest, voltage)
        return spike, voltage, recovery + self.d * spike.detach()


# What a model's `neuron` setting can name. Each fires on an input of about 1, or less.
NAMED: dict[str, Callable[..., Neuron]] = {
    "lif": LIF,
    "cuba": CubaLIF,
    "alif": AdaptiveLIF,
    "adlif": AdaptiveCurrentLIF,
    "resonate": ResonateAndFire,
    "graded": GradedLIF,
    "graded-relu": partial(GradedLIF, decay=0.0, threshold=1 / 3, levels=UNLIMITED_LEVELS),
    "iaf": IAF,
    "sigma-delta": SigmaDelta,
    "izhikevich": partial(Izhikevich, gain=50.0),
}
