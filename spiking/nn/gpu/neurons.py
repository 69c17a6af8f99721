"""A stage's bias, batch norm, neurons and pooling as one differentiable torch operation."""

from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor

from spiking.errors import SpikingError
from spiking.nn.gpu import neuron_kernels
from spiking.nn.gpu.norm import add_affine, mean_and_variance
from spiking.nn.gpu.step_source import backward_step, forward_step
from spiking.nn.reference import Tensors, needs_reference_backward, reference_backward, run_stage
from spiking.nn.stage import Stage, uses_batch_statistics
from spiking.nn.symbolic.program import check_constant_sizes

_FORWARD_TILE, _BACKWARD_TILE = 2048, 1024


def run_fused(stage: Stage, x: Tensor, state: Any) -> tuple[Tensor, Any]:
    """Apply the stage's bias, norm, neurons and pooling to `(batch, time, channel, ...)` input."""
    dynamics, channels = stage.dynamics, x.shape[2]
    assert dynamics is not None
    first, zero = None, x.new_zeros(1, dtype=torch.float32)
    if state is not None and dynamics.variables:
        shape = len(x), *x.shape[2:]
        given = (
            zero.expand(shape) if one is None else one for one in dynamics.values_in(state, shape)
        )
        first = torch.stack([one.movedim(1, -1).float() for one in given], 1).contiguous()
    inputs = x.movedim(2, -1).contiguous()
    affine, batch_variance = _affine(stage, inputs.detach().view(-1, channels))
    rows = [*affine, *(constant.to(x.device) for constant in dynamics.constants)]
    check_constant_sizes([row.numel() for row in rows if row is not None], channels)
    table = torch.stack([(zero if row is None else row).expand(channels) for row in rows]).float()
    with torch.cuda.device_of(x):
        outputs, last, rate = _Neurons.apply(stage, batch_variance, inputs, table, first)
    return outputs.movedim(-1, 2), dynamics.state_of(last.movedim(-1, 2).unbind(1), rate)


def _affine(stage: Stage, rows: Tensor) -> tuple[list[Tensor | None], Tensor | None]:
    """The mean, scale and shift of each channel, and the batch variance plus epsilon, if used."""
    norm, bias = stage.norm, stage.bias
    if norm is None:
        return [None, rows.new_ones(1, dtype=torch.float32), bias], None
    if not uses_batch_statistics(norm):
        return [None, *stage.fixed_scale_and_shift()], None
    with torch.cuda.device_of(rows):
        mean, variance = mean_and_variance(rows)
    if norm.training and norm.running_mean is not None:
        assert norm.running_var is not None and norm.num_batches_tracked is not None
        norm.num_batches_tracked += 1
        momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
        # Normalising cancels the bias, which therefore only shifts the running mean.
        norm.running_mean.lerp_(mean if bias is None else mean + bias.detach(), momentum)
        norm.running_var.lerp_(variance * (len(rows) / max(len(rows) - 1, 1)), momentum)
    variance = variance + norm.eps
    scale = variance.rsqrt() * (norm.weight if norm.affine else 1)
    shift: Tensor | None = norm.bias
    if bias is not None:  # its gradient is zero, but optimizers and DDP expect one
        shift = 0 * bias if shift is None else shift.add(bias, alpha=0)
    return [mean, scale, shift], variance


def _launch_settings(stage: Stage, inputs: Tensor, tile: int) -> tuple[tuple[int, int], dict]:
    assert stage.dynamics is not None
    samples, steps, *sides, channels = inputs.shape
    height, width = sides or (1, 1)
    if min(height, width) < stage.pool:
        raise SpikingError(f"The input is too small to pool: a layer is {width}x{height}.")
    pool_cells = triton.next_power_of_2(stage.pool**2)
    lanes = min(triton.next_power_of_2(channels), 128)
    blocks = triton.cdiv(height, stage.pool) * triton.cdiv(width, stage.pool)
    pixels = min(max(tile // (pool_cells * lanes), 1), triton.next_power_of_2(blocks))
    tiles = triton.cdiv(blocks, pixels)
    return (samples * tiles, triton.cdiv(channels, lanes)), {
        "steps": steps,
        "height": height,
        "width": width,
        "channels": channels,
        "pool": stage.pool,
        "pool_scale": stage.pool_scale,
        "variables": len(stage.dynamics.variables),
        "constants": len(stage.dynamics.constants),
        "pool_cells": pool_cells,
        "pixels": pixels,
        "lanes": lanes,
        "tiles": tiles,
    }


def _empty_state(inputs: Tensor, variables: int) -> Tensor:
    return inputs.new_empty((len(inputs), variables, *inputs.shape[2:]), dtype=torch.float32)


def _reference_forward(
    stage: Any, batch_variance: Tensor | None, inputs: Tensor, table: Tensor, first: Tensor | None
) -> Tensors:
    """`_Neurons.forward` in plain torch, with its arguments and results in the same layout."""
    mean, scale, shift, *rows = table
    inputs = inputs.float()
    if batch_variance is not None:
        # The table holds the batch's statistics as constants, but they depend on the input.
        variance, mean = torch.var_mean(inputs.flatten(0, -2), 0, correction=0)
        scale = scale * (batch_variance / (variance + stage.norm.eps)).sqrt()
    dynamics = stage.dynamics.with_constants(rows)
    outputs, state = run_stage(
        Stage(dynamics=dynamics, pool=stage.pool, pool_scale=stage.pool_scale),
        ((inputs - mean) * scale + shift).movedim(-1, 2),
        None if first is None else dynamics.state_of(first.movedim(-1, 2).unbind(1), None),
        None,
    )
    last = [getattr(state, name).movedim(1, -1) for name in dynamics.variables]
    return outputs.movedim(2, -1), torch.stack(last, 1) if last else None, state.rate


class _Neurons(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stage: Any, batch_variance: Any, inputs: Tensor, table: Tensor, first: Any
    ) -> Any:
        grid, settings = _launch_settings(stage, inputs, _FORWARD_TILE)
        program, sides = stage.dynamics.program, [side // stage.pool for side in inputs.shape[2:-1]]
        ctx.output_shape = *inputs.shape[:2], *sides, inputs.shape[-1]
        dtype = torch.float32 if program.kind == "analog" else inputs.dtype
        outputs, last = (
            inputs.new_empty(ctx.output_shape, dtype=dtype),
            _empty_state(inputs, program.variables),
        )
        sums = inputs.new_empty(grid, dtype=torch.float32)
        scalars, step = (*stage.dynamics.scalars, 0.0), forward_step(program, None)
        neuron_kernels.integrate_and_fire[grid](
            inputs, table, scalars, first, outputs, last, sums, step, **settings
        )
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, table, batch_variance, first)
        ctx.stage = stage
        return outputs, last, sums.view(len(inputs), -1).sum(1) / inputs[0].numel()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        inputs, table, batch_variance, first = ctx.saved_tensors
        if needs_reference_backward(gradients):
            forward = partial(_reference_forward, ctx.stage, batch_variance)
            return None, None, *reference_backward(forward, (inputs, table, first), gradients)
        grad_outputs, grad_last, grad_rate = (g if g is None else g.contiguous() for g in gradients)
        dynamics, channels = ctx.stage.dynamics, inputs.shape[-1]
        program, learned = dynamics.program, tuple(one.requires_grad for one in dynamics.constants)
        grid, settings = _launch_settings(ctx.stage, inputs, _BACKWARD_TILE)
        saved, history = program.backward(learned).saved, torch.empty_like(inputs)
        grad_inputs = history
        # A lone excess can share the result's memory: half precision cannot flip its spike.
        if len(saved) != 1 or saved[0] not in program.excesses:
            history = inputs.new_empty((len(saved), *inputs.shape), dtype=torch.float32)
        grad_first = _empty_state(inputs, program.variables) if ctx.needs_input_grad[-1] else None
        sums = table.new_empty((grid[0], 2 + sum(learned), channels))
        neuron_kernels.backpropagate[grid](
            *(inputs, table, (*dynamics.scalars, 0.0), first, history),
            inputs.new_zeros(ctx.output_shape) if grad_outputs is None else grad_outputs,
            grad_last,
            None if grad_rate is None else grad_rate / inputs[0].numel(),
            *(grad_inputs, grad_first, sums),
            *(forward_step(program, learned), backward_step(program, learned)),
            planes=len(saved),
            learned=sum(learned),
            **settings,
        )
        rows, zeros = iter(sums.sum(0)), table.new_zeros(channels)
        grad_table = torch.stack(
            [next(rows) if one else zeros for one in (False, True, True, *learned)]
        )
        if batch_variance is not None:
            # Add the gradient through the batch's mean and variance.
            flat = inputs.view(-1, channels)
            slope, intercept = grad_table[1:3] * (table[1] / -len(flat))
            slope = slope / batch_variance
            add_affine(grad_inputs, flat, slope, intercept.addcmul(slope, table[0], value=-1))
        return None, None, grad_inputs, grad_table, grad_first
