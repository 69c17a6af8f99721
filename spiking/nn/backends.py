"""Running stages: on our kernels where they apply, and in plain torch elsewhere."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from spiking.errors import SpikingError
from spiking.nn.cpu.chain import States, run_chain
from spiking.nn.dynamics import run_steps
from spiking.nn.stage import Stage, each_step

_plain = ContextVar("plain_torch", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Within this, networks run without our kernels: for second derivatives, tracing or checks."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def run_stages(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """The output of the last of `stages`, and each one's state. Only the first may have a norm."""
    if x.ndim not in (3, 5) or not x.numel():
        raise SpikingError(
            "Input is (batch, time, channel, height, width) or (batch, time, feature), "
            f"and not empty. This is {tuple(x.shape)}."
        )
    if not x.is_floating_point():
        x = x.float()
    if x.is_cpu and x.dtype == torch.float32 and not _plain.get():
        return run_chain(stages, _normalised(stages[0], x), states)
    new_states = []
    for stage, state in zip(stages, states, strict=True):
        x = _through_synapses(stage, x)
        if stage.dynamics is not None:
            x, state = run_steps(_normalised(stage, x), state, stage.dynamics)
            x = _pooled(stage, x)
        new_states.append(state)
    return x, new_states


def _through_synapses(stage: Stage, x: Tensor) -> Tensor:
    if stage.weight is None:
        return x
    if stage.weight.ndim == 2:
        return functional.linear(x.flatten(2), stage.weight, stage.bias)
    geometry = {"stride": stage.stride, "padding": stage.padding}
    return each_step(partial(torch.conv2d, weight=stage.weight, bias=stage.bias, **geometry), x)


def _normalised(stage: Stage, x: Tensor) -> Tensor:
    return (
        x if stage.norm is None else each_step(partial(torch.nn.BatchNorm2d.forward, stage.norm), x)
    )


def _pooled(stage: Stage, x: Tensor) -> Tensor:
    if stage.pool == 1:
        return x
    divisor = round(1 / stage.pool_scale)
    return each_step(
        partial(functional.avg_pool2d, kernel_size=stage.pool, divisor_override=divisor), x
    )
