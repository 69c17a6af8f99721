"""Neuron layers. `spiking.nn.dynamics.step` implements their equations."""

from typing import Any, Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from spiking.errors import SpikingError, unknown
from spiking.nn.backends import run_stages
from spiking.nn.dynamics import Dynamics, NeuronState
from spiking.nn.layers import Layer
from spiking.nn.stage import Stage
from spiking.nn.surrogates import Surrogate

Constant = ArrayLike | Tensor


class Decay(nn.Module):
    """A decay factor per time step. A learned one is stored as a logit, to stay in (0, 1)."""

    def __init__(self, value: Constant, learn: bool) -> None:
        super().__init__()
        factor = _as_constant(value)
        if not ((factor >= 0) & (factor <= 1)).all():
            raise SpikingError(f"A decay is a factor per time step, from 0 to 1, not {value!r}.")
        self.logit = nn.Parameter(torch.logit(factor, eps=1e-4)) if learn else None
        self.fixed: Tensor
        self.register_buffer("fixed", None if learn else factor)

    @property
    def value(self) -> Tensor:
        return self.fixed if self.logit is None else torch.sigmoid(self.logit)


class Neurons(Layer):
    """Base class of `LIF`, `CubaLIF` and `LeakyReadout`.

    The input is `(batch, time, channel, ...)`, with one neuron per value of a step. The output has
    the same shape, and the state is a `NeuronState`.

    Parameters
    ----------
    decay : float or array of shape (channel,)
        The voltage decay factor per step, in [0, 1].
    current_decay : float, array of shape (channel,) or None
        The synaptic current's decay factor per step. With None, the input is the current.
    learn_decay : bool
        Whether both decay factors are trained.
    """

    def __init__(self, decay: Constant, current_decay: Constant | None, learn_decay: bool) -> None:
        super().__init__()
        self.decay = Decay(decay, learn_decay)
        self.current_decay = None if current_decay is None else Decay(current_decay, learn_decay)

    def dynamics(self) -> Dynamics:
        """The present values of the layer's constants."""
        current = self.current_decay
        return Dynamics(self.decay.value, None if current is None else current.value)

    def forward(self, x: Tensor, state: NeuronState | None = None) -> tuple[Tensor, NeuronState]:
        output, (state,) = run_stages([Stage(dynamics=self.dynamics())], x, [state])
        assert state is not None
        return output, state


class LeakyReadout(Neurons):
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

    def __init__(
        self,
        decay: Constant = 0.5,
        *,
        current_decay: Constant | None = None,
        learn_decay: bool = False,
    ) -> None:
        super().__init__(decay, current_decay, learn_decay)


class LIF(Neurons):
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
        super().__init__(decay, current_decay, learn_decay)
        if reset not in ("zero", "subtract"):
            raise unknown("reset", reset, ("zero", "subtract"))
        if reset == "zero" and reset_drop is not None:
            raise SpikingError("reset_drop needs reset='subtract'.")
        self.reset = reset
        self.surrogate = Surrogate(surrogate) if isinstance(surrogate, str) else surrogate
        self.threshold: Tensor
        self.reset_drop: Tensor | None
        if learn_threshold:
            self.threshold = nn.Parameter(_as_constant(threshold))
        else:
            self.register_buffer("threshold", _as_constant(threshold))
        self.register_buffer("reset_drop", None if reset_drop is None else _as_constant(reset_drop))

    def dynamics(self) -> Dynamics:
        threshold, drop = self.threshold, None
        if self.reset == "subtract":
            drop = threshold if self.reset_drop is None else self.reset_drop
        return Dynamics(*super().dynamics()[:2], threshold, drop, self.surrogate)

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


def _as_constant(value: Constant) -> Tensor:
    constant = torch.as_tensor(value, dtype=torch.float32).detach().clone()
    if constant.squeeze().ndim > 1:
        raise SpikingError(
            f"A neuron's constant is a scalar or one per channel, not {tuple(constant.shape)}."
        )
    return constant.flatten()
