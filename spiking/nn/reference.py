"""Stages in plain torch operations: the fallback for the kernels, and their second derivative."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.nn import functional

from spiking.nn.dynamics import run_steps
from spiking.nn.stage import Stage, each_step, with_rate_gradient

Tensors = Sequence[Tensor | None]


def all_have_memory(tensors: Tensors) -> bool:
    """Whether each tensor is exactly the values at its address, which is all that a kernel sees.

    That rules out subclasses such as fake tensors, sparse and lazily negated tensors, the wrappers
    of `torch.func`, and forward-mode tangents. A meta tensor is left to the check of its device.
    """
    try:
        for tensor in tensors:
            if tensor is not None and (
                type(tensor) not in (Tensor, nn.Parameter)
                or not (tensor.data_ptr() or tensor.is_meta)
                or tensor.is_neg()
                or unpack_dual(tensor).tangent is not None
            ):
                return False
    except RuntimeError:  # `data_ptr` raises it for a tensor with no storage
        return False
    return True


def run_stage(stage: Stage, x: Tensor, state: Any, shortcut: Tensor | None) -> tuple[Tensor, Any]:
    x = drive_of(stage, x, shortcut)
    if stage.dynamics is not None:
        feedback = None
        if stage.feedback is not None:
            feedback = partial(functional.linear, weight=stage.feedback, bias=stage.feedback_bias)
        x, state = run_steps(x, state, stage.dynamics, feedback)
    if stage.pool > 1:
        divisor = round(1 / stage.pool_scale)
        x = each_step(nn.AvgPool2d(stage.pool, divisor_override=divisor), x)
    return x, state


def run_each(
    stages: Sequence[Stage], x: Tensor, states: Sequence[Any], run: Any = run_stage
) -> tuple[Tensor, list[Any]]:
    """Run one stage at a time, and return the last output and each stage's new state."""
    outputs, new_states = [x], []
    reach = max(max(stage.source, stage.shortcut) for stage in stages)
    for stage, state in zip(stages, states, strict=True):
        shortcut = outputs[-stage.shortcut] if stage.shortcut else None
        x, state = run(stage, outputs[-stage.source], state, shortcut)
        outputs = [*outputs, x][-reach:]
        new_states.append(state)
    return x, new_states


def drive_of(stage: Stage, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """The input of the stage's neurons, without their feedback."""
    x = apply_synapses(stage, x)
    if stage.norm is not None:
        x = each_step(partial(nn.BatchNorm2d.forward, stage.norm), x)
    return x if shortcut is None else x + shortcut


def apply_synapses(stage: Stage, x: Tensor) -> Tensor:
    if stage.weight is None:
        return x
    if stage.weight.ndim == 2:
        return functional.linear(x.flatten(2), stage.weight, stage.bias)
    x, stride = with_rate_gradient(x) if stage.rate_gradient else x, stage.stride
    if x.is_cpu and stage.weight.shape[2:] == (1, 1) and not any(stage.padding):
        # The same result without a stride, which can crash: see `layers.with_safe_layout`.
        x, stride = x[..., :: stride[0], :: stride[1]], (1, 1)
    frames = x.flatten(0, 1).contiguous(memory_format=torch.channels_last)
    weight = stage.weight.contiguous(memory_format=torch.channels_last)
    drive = functional.conv2d(frames, weight, stage.bias, stride, stage.padding)
    return drive.unflatten(0, x.shape[:2])


def needs_reference_backward(grad_outputs: Tensors) -> bool:
    """Gradients are enabled during a backward pass only with `create_graph=True`."""
    return torch.is_grad_enabled() or not all_have_memory(grad_outputs)


def reference_backward(
    forward: Callable[..., Tensors], inputs: Tensors, grad_outputs: Tensors
) -> list[Tensor | None]:
    """The gradient of each input of a kernel, from `forward`, its equivalent in plain torch."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases make these partial derivatives, even if an input repeats or depends on another.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        pairs = [
            (output, gradient)
            for output, gradient in zip(forward(*aliases), grad_outputs, strict=True)
            if output is not None and output.requires_grad and gradient is not None
        ]
    if not pairs:
        return [None] * len(inputs)
    outputs, gradients = zip(*pairs, strict=True)
    sources = {
        i: alias for i, alias in enumerate(aliases) if alias is not None and alias.requires_grad
    }
    results = torch.autograd.grad(
        outputs, list(sources.values()), gradients, create_graph=create_graph, allow_unused=True
    )
    return list(map(dict(zip(sources, results, strict=True)).get, range(len(inputs))))
