"""Choosing between the Numba kernel, the Triton kernels and plain torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional

from spiking.errors import SpikingError
from spiking.nn.cpu.chain import run_chain
from spiking.nn.cpu.packing import States
from spiking.nn.dynamics import NeuronState, run_steps
from spiking.nn.stage import Stage, each_step, uses_batch_statistics

# Above this many weights a convolution no longer fits in the CPU cache, and torch is faster.
_LARGEST_FUSED_CONVOLUTION = 300_000

_plain = ContextVar("plain_torch", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Run networks in plain torch operations, without the fused kernels.

    Use it for `torch.compile`, for tracing, or to check a result. It affects the current thread
    only.

    Examples
    --------
    >>> with plain_torch():
    ...     output, state = network(x)
    """
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def run_stages(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Return the output of the last stage, and the new state of each stage."""
    if x.ndim not in (3, 5) or not x.numel():
        raise SpikingError(
            "The input must be (batch, time, channel, height, width) or (batch, time, feature), "
            f"and not empty, but its shape is {tuple(x.shape)}."
        )
    if not x.is_floating_point():
        x = x.float()
    run_stage = _run_in_torch
    if not _plain.get() and x.dtype != torch.float64:
        if _uses_triton(x):
            run_stage = _run_in_triton
        elif x.is_cpu and x.dtype == torch.float32:
            return _run_in_numba(stages, x, states)
    new_states = []
    for stage, state in zip(stages, states, strict=True):
        if stage.dynamics is None:
            x = _apply_synapses(stage, x)
        else:
            x, state = run_stage(stage, x, state)
        new_states.append(state)
    return x, new_states


def _uses_triton(x: Tensor) -> bool:
    return x.is_cuda and _has_triton(x.device)


@cache
def _has_triton(device: torch.device) -> bool:
    return find_spec("triton") is not None and torch.cuda.get_device_capability(device) >= (8, 0)


def _run_in_numba(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Run the longest possible chains, split wherever torch has to run a convolution or norm."""
    chain: list[Stage] = []
    new_states: list[NeuronState | None] = []
    for index, stage in enumerate(stages):
        weight, norm = stage.weight, stage.norm
        is_large = (
            weight is not None and weight.ndim == 4 and weight.numel() > _LARGEST_FUSED_CONVOLUTION
        )
        if is_large or (norm is not None and (weight is None or uses_batch_statistics(norm))):
            if chain:
                x, chain_states = run_chain(chain, x, states[index - len(chain) : index])
                new_states += chain_states
            x, chain = _apply_norm(stage, _apply_synapses(stage, x)).float(), []
            stage = stage._replace(weight=None, bias=None, norm=None)
        chain.append(stage if stage.norm is None else stage.without_norm())
    x, chain_states = run_chain(chain, x, states[-len(chain) :])
    return x, [*new_states, *chain_states]


def _run_in_triton(
    stage: Stage, x: Tensor, state: NeuronState | None
) -> tuple[Tensor, NeuronState]:
    from spiking.nn.gpu.neurons import run_neurons

    return run_neurons(stage, _apply_synapses(stage._replace(bias=None), x), state)


def _run_in_torch(stage: Stage, x: Tensor, state: NeuronState | None) -> tuple[Tensor, NeuronState]:
    assert stage.dynamics is not None
    x, state = run_steps(_apply_norm(stage, _apply_synapses(stage, x)), state, stage.dynamics)
    if stage.pool > 1:
        divisor = round(1 / stage.pool_scale)
        x = each_step(torch.nn.AvgPool2d(stage.pool, divisor_override=divisor), x)
    return x, state


def _apply_synapses(stage: Stage, x: Tensor) -> Tensor:
    if stage.weight is None:
        return x
    if stage.weight.ndim == 2:
        return functional.linear(x.flatten(2), stage.weight, stage.bias)
    frames = x.flatten(0, 1).contiguous(memory_format=torch.channels_last)
    weight = stage.weight.contiguous(memory_format=torch.channels_last)
    drive = functional.conv2d(frames, weight, stage.bias, stage.stride, stage.padding)
    return drive.unflatten(0, x.shape[:2])


def _apply_norm(stage: Stage, x: Tensor) -> Tensor:
    if stage.norm is None:
        return x
    return each_step(partial(torch.nn.BatchNorm2d.forward, stage.norm), x)
