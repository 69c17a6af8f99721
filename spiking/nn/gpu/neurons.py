"""A stage's bias, batch norm, neurons and pooling as one differentiable torch operation."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from spiking.errors import SpikingError
from spiking.nn.dynamics import NeuronState, check_constant_sizes, check_state_shape
from spiking.nn.gpu import neuron_kernels
from spiking.nn.gpu.norm import add_affine, mean_and_variance
from spiking.nn.stage import Stage, uses_batch_statistics

_FORWARD_TILE, _BACKWARD_TILE = 2048, 1024


def run_neurons(stage: Stage, x: Tensor, state: NeuronState | None) -> tuple[Tensor, NeuronState]:
    """Apply the stage's bias, norm, neurons and pooling to `(batch, time, channel, ...)` input."""
    dynamics, channels = stage.dynamics, x.shape[2]
    assert dynamics is not None
    first: list[Tensor | None] = [None, None] if state is None else [state.voltage, state.current]
    for index, given in enumerate(first):
        if given is not None:
            check_state_shape(given, (len(x), *x.shape[2:]))
            first[index] = given.movedim(1, -1).float().contiguous()
    inputs = x.movedim(2, -1).contiguous()
    affine, batch_variance = _affine(stage, inputs.detach().view(-1, channels))
    rows = [*affine, *dynamics.constants]
    check_constant_sizes([row.numel() for row in rows if row is not None], channels)
    zero = x.new_zeros(1, dtype=torch.float32)
    table = torch.stack([(zero if row is None else row).expand(channels) for row in rows]).float()
    with torch.cuda.device_of(x):
        outputs, voltage, current, rate = _Neurons.apply(
            stage, batch_variance, inputs, table, *first
        )
    return outputs.movedim(-1, 2), NeuronState(
        voltage.movedim(-1, 1),
        None if current is None else current.movedim(-1, 1),
        None if dynamics.threshold is None else rate,
    )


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
        "fires": stage.dynamics.threshold is not None,
        "subtracts": stage.dynamics.reset_drop is not None,
        "cuba": stage.dynamics.current_decay is not None,
        "pool_cells": pool_cells,
        "pixels": pixels,
        "lanes": lanes,
        "tiles": tiles,
    }


def _empty_state(inputs: Tensor, is_needed: bool) -> Tensor | None:
    shape = len(inputs), *inputs.shape[2:]
    return inputs.new_empty(shape, dtype=torch.float32) if is_needed else None


class _Neurons(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stage: Stage, batch_variance: Any, inputs: Tensor, table: Tensor, *first: Any
    ) -> Any:
        grid, settings = _launch_settings(stage, inputs, _FORWARD_TILE)
        sides = [side // stage.pool for side in inputs.shape[2:-1]]
        ctx.output_shape = *inputs.shape[:2], *sides, inputs.shape[-1]
        dtype = inputs.dtype if settings["fires"] else torch.float32
        outputs = inputs.new_empty(ctx.output_shape, dtype=dtype)
        last = _empty_state(inputs, True), _empty_state(inputs, settings["cuba"])
        counts = inputs.new_empty(grid, dtype=torch.float32)
        neuron_kernels.integrate_and_fire[grid](
            inputs, table, *first, outputs, *last, counts, **settings
        )
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, table, batch_variance, *first)
        ctx.stage = stage
        return outputs, *last, counts.view(len(inputs), -1).sum(1) / inputs[0].numel()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *given: Any) -> Any:
        inputs, table, batch_variance, *first = ctx.saved_tensors
        grad_outputs, *grad_last, grad_rate = (g if g is None else g.contiguous() for g in given)
        dynamics, channels = ctx.stage.dynamics, inputs.shape[-1]
        learns_neurons = any(c is not None and c.requires_grad for c in dynamics.constants)
        grid, settings = _launch_settings(ctx.stage, inputs, _BACKWARD_TILE)
        grad_inputs = torch.empty_like(inputs)
        grad_first = [_empty_state(inputs, is_needed) for is_needed in ctx.needs_input_grad[-2:]]
        sums = table.new_empty((grid[0], 5 if learns_neurons else 2, channels))
        neuron_kernels.backpropagate[grid](
            inputs,
            table,
            *first,
            inputs.new_zeros(ctx.output_shape) if grad_outputs is None else grad_outputs,
            *grad_last,
            None if grad_rate is None else grad_rate / inputs[0].numel(),
            grad_inputs,
            *grad_first,
            sums,
            surrogate=dynamics.surrogate.shape,
            sharpness=float(dynamics.surrogate.k),
            learns_neurons=learns_neurons,
            **settings,
        )
        grad_table = torch.zeros_like(table)
        torch.sum(sums, 0, out=grad_table[1 : 1 + sums.shape[1]])
        if batch_variance is not None:
            # Add the gradient through the batch's mean and variance.
            rows = inputs.view(-1, channels)
            slope, intercept = grad_table[1:3] * (table[1] / -len(rows))
            slope = slope / batch_variance
            add_affine(grad_inputs, rows, slope, intercept.addcmul(slope, table[0], value=-1))
        return None, None, grad_inputs, grad_table, *grad_first
