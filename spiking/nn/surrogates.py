"""Surrogate gradients for the spike, whose true derivative is zero almost everywhere."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from spiking.errors import unknown

USUAL_SHARPNESS = {
    "atan": 2.0,
    "fast_sigmoid": 25.0,
    "triangle": 1.0,
    "boxcar": 1.0,
    "sigmoid": 4.0,
}
SHAPES = tuple(USUAL_SHARPNESS)


@dataclass(frozen=True)
class Surrogate:
    """A surrogate gradient: the derivative used for the spike at x = voltage - threshold.

        atan          (k / 2) / (1 + (π k x / 2)²)
        fast_sigmoid  1 / (1 + k |x|)²
        triangle      k max(0, 1 - k |x|)
        boxcar        k where k |x| < 1 / 2, else 0
        sigmoid       k σ(k x) (1 - σ(k x))

    Parameters
    ----------
    shape : str, default="atan"
        One of the names above.
    sharpness : float, optional
        k, in inverse units of voltage. The defaults are 2, 25, 1, 1 and 4, in the order above.

    Examples
    --------
    >>> neurons = LIF(surrogate=Surrogate("fast_sigmoid", sharpness=10))
    """

    shape: str = "atan"
    sharpness: float | None = None

    def __post_init__(self) -> None:
        if self.shape not in SHAPES:
            raise unknown("surrogate", self.shape, SHAPES)

    @property
    def k(self) -> float:
        return self.sharpness or USUAL_SHARPNESS[self.shape]

    def slope(self, excess: Tensor) -> Tensor:
        distance = self.k * excess.abs()
        match self.shape:
            case "atan":
                return self.k / 2 / (1 + (math.pi / 2 * self.k * excess) ** 2)
            case "fast_sigmoid":
                return 1 / (1 + distance) ** 2
            case "triangle":
                return self.k * (1 - distance).clamp(min=0)
            case "boxcar":
                return self.k * (distance < 0.5).to(excess.dtype)
        return self.k * torch.sigmoid(distance) * torch.sigmoid(-distance)

    def spike(self, excess: Tensor) -> Tensor:
        """1 where `excess` is above zero, else 0, with `slope` as its derivative."""
        if has_torch_function_unary(excess):  # this is how a step's tracer sees the spike
            return handle_torch_function(Surrogate.spike, (excess,), self, excess)
        spikes: Tensor = _Spike.apply(excess, excess, self.slope)
        return spikes


def spike_with_slope(excess: Tensor, slope: Tensor) -> Tensor:
    """A spike whose derivative is already computed."""
    if has_torch_function_unary(excess):
        return handle_torch_function(spike_with_slope, (excess,), excess, slope)
    spikes: Tensor = _Spike.apply(excess, slope, lambda given: given)
    return spikes


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, excess: Tensor, saved: Tensor, slope_from: Any) -> Tensor:
        ctx.save_for_backward(saved)
        ctx.slope_from = slope_from
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.slope_from(*ctx.saved_tensors), None, None
