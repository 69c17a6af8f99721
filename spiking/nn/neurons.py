"""Layers of neurons. `spiking.nn.dynamics.step` has their equation."""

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
    """The share kept from step to step. A learned one is stored as its logit, to stay in (0, 1)."""

    def __init__(self, value: Constant, learn: bool) -> None:
        super().__init__()
        share = _as_constant(value)
        if not ((share >= 0) & (share <= 1)).all():
            raise SpikingError(f"A decay is the share kept each step, from 0 to 1, not {value!r}.")
        self.logit = nn.Parameter(torch.logit(share, eps=1e-4)) if learn else None
        self.fixed: Tensor
        self.register_buffer("fixed", None if learn else share)

    @property
    def value(self) -> Tensor:
        return self.fixed if self.logit is None else torch.sigmoid(self.logit)


class Neurons(Layer):
    """What all neuron layers share. A constant is one number, or one for each channel."""

    def __init__(self, decay: Constant, current_decay: Constant | None, learn_decay: bool) -> None:
        super().__init__()
        self.decay = Decay(decay, learn_decay)
        self.current_decay = None if current_decay is None else Decay(current_decay, learn_decay)

    def dynamics(self) -> Dynamics:
        current = self.current_decay
        return Dynamics(self.decay.value, None if current is None else current.value)

    def forward(self, x: Tensor, state: NeuronState | None = None) -> tuple[Tensor, NeuronState]:
        output, (state,) = run_stages([Stage(dynamics=self.dynamics())], x, [state])
        assert state is not None
        return output, state


class LeakyReadout(Neurons):
    """Neurons that never fire, and give out `voltage = decay * voltage + input`."""

    def __init__(
        self,
        decay: Constant = 0.5,
        *,
        current_decay: Constant | None = None,
        learn_decay: bool = False,
    ) -> None:
        super().__init__(decay, current_decay, learn_decay)


class LIF(Neurons):
    """Leaky integrate-and-fire: `voltage = decay * voltage + input`, firing above `threshold`.

    A spike resets the voltage to "zero", or may "subtract" `reset_drop`, by default the threshold.
    With `current_decay` the neuron is current-based: its input first feeds a decaying current.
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
    """The current-based LIF: `current = current_decay * current + input` drives the voltage."""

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
            f"A neuron's constant is one number or one per channel, not {tuple(constant.shape)}."
        )
    return constant.flatten()
