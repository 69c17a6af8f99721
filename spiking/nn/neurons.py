"""Leaky neurons: LIF, with or without a synaptic current, and the readout that never fires."""

from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from spiking.errors import SpikingError, unknown
from spiking.nn.neuron import Neuron
from spiking.nn.surrogates import Surrogate

Constant = ArrayLike | Tensor


class Decay(nn.Module):
    """A decay factor per time step. A learned one is stored as a logit, to stay in (0, 1)."""

    def __init__(self, value: Constant, learn: bool) -> None:
        super().__init__()
        factor = as_constant(value)
        if not ((factor >= 0) & (factor <= 1)).all():
            raise SpikingError(f"A decay is a factor per time step, from 0 to 1, not {value!r}.")
        self.logit = nn.Parameter(torch.logit(factor, eps=1e-4)) if learn else None
        self.fixed: Tensor
        self.register_buffer("fixed", None if learn else factor)

    @property
    def value(self) -> Tensor:
        return self.fixed if self.logit is None else torch.sigmoid(self.logit)


class Leaky(Neuron):
    """What `LIF`, `CubaLIF` and `LeakyReadout` share: a voltage, and perhaps a current."""

    def __init__(
        self,
        decay: Constant,
        current_decay: Constant | None,
        learn_decay: bool,
        surrogate: str | Surrogate = "atan",
    ) -> None:
        super().__init__(surrogate)
        self.decay = Decay(decay, learn_decay)
        self.current_decay = None if current_decay is None else Decay(current_decay, learn_decay)
        self.variables = ("voltage",) if current_decay is None else ("voltage", "current")

    def integrate(self, x: Tensor, voltage: Tensor, *current: Tensor) -> tuple[Tensor, ...]:
        """The voltage before any reset, and the current if there is one."""
        if self.current_decay is not None:
            x = self.current_decay.value * current[0] + x
            current = (x,)
        return self.decay.value * voltage + x, *current


class LeakyReadout(Leaky):
    """Leaky integrators, which never fire and output their voltage.

        current[t] = current_decay * current[t - 1] + x[t]
        output[t]  = decay * output[t - 1] + current[t]

    The output has the shape of `x`, `(batch, time, channel, ...)`. The state is a `NeuronState`.

    Parameters
    ----------
    decay : float or array of shape (channel,), default=0.5
        The voltage decay factor per step, in [0, 1]. A membrane time constant tau and a step of dt
        give `exp(-dt / tau)`.
    current_decay : float or array of shape (channel,), optional
        The synaptic current's decay factor per step. By default the input is the current.
    learn_decay : bool, default=False
        Whether the decay factors are trained.
    """

    gives_spikes = False

    def __init__(
        self,
        decay: Constant = 0.5,
        *,
        current_decay: Constant | None = None,
        learn_decay: bool = False,
    ) -> None:
        super().__init__(decay, current_decay, learn_decay)

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        voltage, *current = self.integrate(x, *state)
        return voltage, voltage, *current


class LIF(Leaky):
    """Leaky integrate-and-fire neurons.

        current[t] = current_decay * current[t - 1] + x[t]
        voltage[t] = decay * voltage[t - 1] + current[t]
        spike[t]   = voltage[t] > threshold, after which voltage[t] is reset

    The output is 0 or 1, in the shape of `x`, `(batch, time, channel, ...)`. The state is a
    `NeuronState`. No gradient passes through the reset.

    Parameters
    ----------
    decay : float or array of shape (channel,), default=0.5
        The voltage decay factor per step, in [0, 1]. A membrane time constant tau and a step of dt
        give `exp(-dt / tau)`.
    threshold : float or array of shape (channel,), default=1.0
        The firing threshold, in the units of the input.
    current_decay : float or array of shape (channel,), optional
        The synaptic current's decay factor per step. By default the input is the current.
    reset : {"zero", "subtract"}, default="zero"
        Whether a spike sets the voltage to zero or subtracts `reset_drop` from it.
    reset_drop : float or array of shape (channel,), optional
        The amount subtracted. It defaults to the threshold.
    surrogate : str or Surrogate, default="atan"
        The surrogate gradient of the spike.
    learn_decay, learn_threshold : bool, default=False
        Whether the decay factors and the threshold are trained.

    Examples
    --------
    >>> spikes, state = LIF(decay=0.5)(torch.full((1, 4, 1), 0.6))
    >>> spikes.flatten()
    tensor([0., 0., 1., 0.])
    """

    def __init__(
        self,
        decay: Constant = 0.5,
        threshold: Constant = 1.0,
        *,
        current_decay: Constant | None = None,
        reset: Literal["zero", "subtract"] = "zero",
        reset_drop: Constant | None = None,
        surrogate: str | Surrogate = "atan",
        learn_decay: bool = False,
        learn_threshold: bool = False,
    ) -> None:
        super().__init__(decay, current_decay, learn_decay, surrogate)
        if reset not in ("zero", "subtract"):
            raise unknown("reset", reset, ("zero", "subtract"))
        if reset == "zero" and reset_drop is not None:
            raise SpikingError("reset_drop needs reset='subtract'.")
        self.reset = reset
        self.threshold: Tensor
        self.reset_drop: Tensor | None
        if learn_threshold:
            self.threshold = nn.Parameter(as_constant(threshold))
        else:
            self.register_buffer("threshold", as_constant(threshold))
        self.register_buffer("reset_drop", None if reset_drop is None else as_constant(reset_drop))

    @property
    def firing_threshold(self) -> Tensor:
        return self.threshold

    @property
    def subtracted(self) -> Tensor | None:
        """What a spike takes from the voltage, or None if it resets that to zero."""
        if self.reset == "zero":
            return None
        return self.firing_threshold if self.reset_drop is None else self.reset_drop

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        voltage, *current = self.integrate(x, *state)
        spike = self.fire(voltage - self.firing_threshold)
        if self.subtracted is None:
            return spike, voltage * (1 - spike.detach()), *current
        return spike, voltage - (self.subtracted * spike).detach(), *current

    def extra_repr(self) -> str:
        return f"reset={self.reset!r}, surrogate={self.surrogate.shape!r}"


class CubaLIF(LIF):
    """Current-based (CUBA) leaky integrate-and-fire neurons: `LIF` with a synaptic current.

        current[t] = current_decay * current[t - 1] + x[t]
        voltage[t] = decay * voltage[t - 1] + current[t]

    Parameters
    ----------
    decay : float or array of shape (channel,), default=0.5
        The voltage decay factor per step, in [0, 1]. A membrane time constant tau and a step of dt
        give `exp(-dt / tau)`.
    threshold : float or array of shape (channel,), default=1.0
        The firing threshold, in the units of the input.
    current_decay : float or array of shape (channel,), default=0.5
        The synaptic current's decay factor per step, in [0, 1].
    **options
        The other parameters of `LIF`.
    """

    def __init__(
        self,
        decay: Constant = 0.5,
        threshold: Constant = 1.0,
        *,
        current_decay: Constant = 0.5,
        **options: Any,
    ) -> None:
        super().__init__(decay, threshold, current_decay=current_decay, **options)


def as_constant(value: Constant) -> Tensor:
    constant = torch.as_tensor(value, dtype=torch.float32).detach().clone()
    if constant.squeeze().ndim > 1:
        raise SpikingError(
            f"A neuron's constant is a scalar or one per channel, not {tuple(constant.shape)}."
        )
    return constant.flatten()
