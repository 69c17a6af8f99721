"""Choosing between the Numba kernel, the Triton kernels and plain torch."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from spiking.errors import SpikingError
from spiking.nn.cpu.chain import run_chain
from spiking.nn.cpu.packing import States
from spiking.nn.devices import triton_is_usable
from spiking.nn.dynamics import NeuronState
from spiking.nn.reference import all_have_memory, apply_norm, apply_synapses, run_stage
from spiking.nn.stage import Stage, uses_batch_statistics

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


def run_stages(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Return the output of the last stage, and the new state of each stage."""
    if x.ndim not in (3, 5) or not x.numel():
        raise SpikingError(
            "The input must be (batch, time, channel, height, width) or (batch, time, feature), "
            f"and not empty, but its shape is {tuple(x.shape)}."
        )
    if not x.is_floating_point():
        x = x.float()
    run = run_stage
    if x.dtype != torch.float64 and _can_use_kernels(stages, x, states):
        if _uses_triton(x):
            run = _run_in_triton
        elif x.is_cpu and x.dtype == torch.float32:
            return _run_in_numba(stages, x, states)
    new_states = []
    for stage, state in zip(stages, states, strict=True):
        x, state = run(stage, x, state)
        new_states.append(state)
    return x, new_states


def _can_use_kernels(stages: Sequence[Stage], x: Tensor, states: States) -> bool:
    """Kernels read and write raw memory, which tracers and tensor subclasses cannot see."""
    if torch.compiler.is_compiling() or _plain.get() or torch.jit.is_tracing():
        return False
    tensors: list[Tensor | None] = [x]
    for stage, state in zip(stages, states, strict=True):
        tensors += stage.weight, stage.bias, *(state or ())[:2]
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
            x, chain = apply_norm(stage, apply_synapses(stage, x)).float(), []
            stage = stage._replace(weight=None, bias=None, norm=None)
        chain.append(stage if stage.norm is None else stage.without_norm())
    x, chain_states = run_chain(chain, x, states[-len(chain) :])
    return x, [*new_states, *chain_states]


def _run_in_triton(
    stage: Stage, x: Tensor, state: NeuronState | None
) -> tuple[Tensor, NeuronState | None]:
    from spiking.nn.gpu.neurons import run_neurons

    if stage.dynamics is None:
        return run_stage(stage, x, state)
    return run_neurons(stage, apply_synapses(stage._replace(bias=None), x), state)
