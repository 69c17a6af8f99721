"""Choosing between the Numba kernel, the Triton kernels and plain torch."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from spiking.errors import SpikingError
from spiking.nn.cpu.chain import run_chain
from spiking.nn.cpu.packing import States
from spiking.nn.devices import triton_is_usable
from spiking.nn.dynamics import Dynamics
from spiking.nn.reference import all_have_memory, apply_synapses, drive_of, run_each, run_stage
from spiking.nn.stage import Norm, Stage, uses_batch_statistics

# Above this many weights a convolution no longer fits in the CPU cache, and torch is faster.
_LARGEST_FUSED_CONVOLUTION = 300_000

_plain = ContextVar("plain_torch", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Run networks in plain torch operations, without the fused kernels.

    Use it to check a result against the kernels. It affects the current thread only.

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


def run_neurons(dynamics: Dynamics, x: Tensor, state: Any) -> tuple[Tensor, Any]:
    """Run one layer of neurons, whose steps may have any shape."""
    if x.ndim <= 3 or x.ndim == 5 or dynamics.program is None:
        output, (state,) = run_stages([Stage(dynamics=dynamics)], x, [state])
        return output, state
    step_shape = len(x), *x.shape[2:]
    is_per_channel = any(constant.numel() > 1 for constant in dynamics.constants)
    flat = (x.shape[2], 1, -1) if is_per_channel else (-1,)
    if state is not None:
        values = dynamics.values_in(state, step_shape)
        state = dynamics.state_of(
            [v if v is None else v.reshape(len(x), *flat) for v in values], None
        )
    output, state = run_neurons(dynamics, x.reshape(*x.shape[:2], *flat), state)
    last = (getattr(state, name).reshape(step_shape) for name in dynamics.variables)
    return output.reshape(x.shape), dynamics.state_of(last, state.rate)


def run_stages(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Return the output of the last stage, and the new state of each stage."""
    if x.ndim < 3 or not x.numel():
        raise SpikingError(
            "The input must be (batch, time, channel, ...), such as (batch, time, feature), and "
            f"not empty, but its shape is {tuple(x.shape)}."
        )
    if not x.is_floating_point():
        x = x.float()
    if x.dtype != torch.float64 and _can_use_kernels(stages, x, states):
        if _uses_triton(x):
            return run_each(stages, x, states, _run_in_triton)
        if x.is_cpu and x.dtype == torch.float32:
            return _run_in_numba(stages, x, states)
    return run_each(stages, x, states)


def needs_torch_synapses(convolution_weights: int, has_weights: bool, norm: Norm | None) -> bool:
    """Whether torch has to run a stage's synapses and norm, which ends the CPU kernel's chain."""
    has_own_norm = norm is not None and (not has_weights or uses_batch_statistics(norm))
    return has_own_norm or convolution_weights > _LARGEST_FUSED_CONVOLUTION


def _tensors_in(state: Any) -> list[Tensor]:
    if isinstance(state, Tensor):
        return [state]
    return [tensor for part in state or () for tensor in _tensors_in(part)]


def _can_use_kernels(stages: Sequence[Stage], x: Tensor, states: States) -> bool:
    """Kernels read and write raw memory, which tracers and tensor subclasses cannot see."""
    if torch.compiler.is_compiling() or _plain.get() or torch.jit.is_tracing():
        return False
    tensors: list[Tensor | None] = [x, *(_tensors_in(states) if any(states) else ())]
    for stage in stages:
        tensors += stage.weight, stage.bias, stage.feedback, stage.feedback_bias
        if stage.dynamics is not None:
            tensors += stage.dynamics.constants
        if (norm := stage.norm) is not None:
            tensors += norm.weight, norm.bias, norm.running_mean, norm.running_var
    if has_torch_function((x,)):  # a torch mode is active
        # `make_fx` cannot be tracing unless its module, which is slow to import, is loaded.
        tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
        if tracer and tracer.get_proxy_mode():
            return False
    # Within a `FakeTensorMode`, new tensors are fake even if the arguments are real.
    return all_have_memory([torch.empty(1, device="cpu"), *tensors])


def _uses_triton(x: Tensor) -> bool:
    return x.is_cuda and triton_is_usable(x.device)


def _is_untraceable(stage: Stage) -> bool:
    """If so, this warns."""
    if stage.dynamics is None or stage.dynamics.warn is None:
        return False
    stage.dynamics.warn()
    return True


def _run_in_numba(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Run the longest possible chains, split wherever torch has to run a part of a stage."""
    chain: list[Stage] = []
    new_states: list[Any] = []
    for stage, state in zip(stages, states, strict=True):
        weight, is_plain = stage.weight, _is_untraceable(stage)
        size = weight.numel() if weight is not None and weight.ndim == 4 else 0
        if is_plain or needs_torch_synapses(size, weight is not None, stage.norm):
            count = len(chain)
            if stage.rate_gradient and not is_plain:  # torch would compute it for every step
                chain.append(stage._replace(norm=None, dynamics=None, pool=1, pool_scale=1.0))
                stage = stage._replace(weight=None, bias=None)
            if chain:
                firsts = [*states[len(new_states) :][:count], None][: len(chain)]
                x, chain_states = run_chain(chain, x, firsts)
                new_states, chain = [*new_states, *chain_states[:count]], []
            if is_plain:
                x, state = run_stage(stage, x, state, None)
                x, new_states = x.float(), [*new_states, state]
                continue
            x, stage = drive_of(stage, x).float(), stage._replace(weight=None, bias=None, norm=None)
        chain.append(stage if stage.norm is None else stage.without_norm())
    if chain:
        x, chain_states = run_chain(chain, x, states[len(new_states) :])
        new_states += chain_states
    return x, new_states


def _run_in_triton(
    stage: Stage, x: Tensor, state: Any, shortcut: Tensor | None
) -> tuple[Tensor, Any]:
    from spiking.nn.gpu.neurons import run_fused

    if stage.dynamics is None or _is_untraceable(stage) or stage.feedback is not None:
        return run_stage(stage, x, state, shortcut)
    if shortcut is not None:
        return run_fused(stage._replace(bias=None, norm=None), drive_of(stage, x, shortcut), state)
    return run_fused(stage, apply_synapses(stage._replace(bias=None), x), state)
