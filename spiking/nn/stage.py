"""A stage: the layers that a kernel runs as one."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from spiking.nn.dynamics import Dynamics


class Stage(NamedTuple):
    """Synapses or a batch norm, then neurons, then pooling. Any part may be missing.

    `weight` is `(out, in, height, width)` for a convolution and `(out, in)` for a dense layer,
    which takes its input flattened. Pooling adds up `pool` x `pool` blocks, times `pool_scale`.
    """

    weight: Tensor | None = None
    bias: Tensor | None = None
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    norm: nn.BatchNorm2d | None = None
    dynamics: Dynamics | None = None
    pool: int = 1
    pool_scale: float = 1.0


def each_step(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of `(batch, ...)` to every step of `(batch, time, ...)`."""
    return function(x.flatten(0, 1)).unflatten(0, x.shape[:2])
