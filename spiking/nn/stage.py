"""A stage: the layers that a kernel runs as one fused operation."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from spiking.nn.dynamics import Dynamics

Norm = nn.BatchNorm1d | nn.BatchNorm2d


class Stage(NamedTuple):
    """Synapses, a batch norm, a shortcut, neurons and pooling, in that order. Any may be missing.

    `weight` is `(out, in, height, width)` for a convolution and `(out, in)` for a dense layer,
    which takes its input flattened. Pooling adds up `pool` x `pool` blocks, times `pool_scale`.
    The input is the output of the stage `source` places earlier. Unless `shortcut` is 0, the output
    of the stage that many places earlier is added to the drive. So is the neurons' own last output,
    through the `(out, out)` weights `feedback`. For `rate_gradient`, see `spiking.nn.Conv2d`.
    """

    weight: Tensor | None = None
    bias: Tensor | None = None
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    norm: Norm | None = None
    dynamics: Dynamics | None = None
    pool: int = 1
    pool_scale: float = 1.0
    source: int = 1
    shortcut: int = 0
    feedback: Tensor | None = None
    feedback_bias: Tensor | None = None
    rate_gradient: bool = False

    def fixed_scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """The per-channel affine map equal to the bias followed by the norm in evaluation mode."""
        norm: Any = self.norm
        scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        shift = ((0 if self.bias is None else self.bias) - norm.running_mean) * scale
        return scale, shift + (norm.bias if norm.affine else 0)

    def without_norm(self) -> "Stage":
        """The same stage, with its norm's running statistics folded into the weights."""
        assert self.weight is not None
        scale, shift = self.fixed_scale_and_shift()
        weight = self.weight * scale.view(-1, *[1] * (self.weight.ndim - 1))
        return self._replace(weight=weight, bias=shift, norm=None)


def uses_batch_statistics(norm: Norm) -> bool:
    return norm.training or norm.running_mean is None


def with_rate_gradient(x: Tensor) -> Tensor:
    """The same values, whose gradient is replaced by its mean over time."""
    if not x.requires_grad:
        return x
    rate = x.mean(1, keepdim=True)
    return x.detach() + (rate - rate.detach())


def each_step(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of `(batch, ...)` to every step of `(batch, time, ...)`."""
    return function(x.flatten(0, 1)).unflatten(0, x.shape[:2])
