"""A chain of stages as one differentiable torch operation."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from spiking.nn.cpu import workers
from spiking.nn.cpu.job import Job
from spiking.nn.cpu.layout import (
    CURRENT_DECAY,
    DECAY,
    FIRST_CONSTANT,
    STAGE_ADDRESSES,
    Layout,
    StageShape,
    activity_view,
    lay_out,
    padded,
)
from spiking.nn.cpu.packing import (
    States,
    Tensors,
    address_of,
    address_table,
    buffer,
    describe,
    pack,
    pack_inputs,
    pack_states,
    transposed_weights,
    unpack_gradients,
    view_of,
)
from spiking.nn.dynamics import NeuronState
from spiking.nn.stage import Stage


def run_chain(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Run float32 `(batch, time, ...)` input through `stages`, which have no batch norm."""
    shapes, tensors = describe(stages)
    layout = lay_out(shapes, x.shape, False)
    first_states = pack_states(layout, len(x), states)
    needs_grad = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (x, first_states, *tensors)
    )
    if needs_grad:
        outputs, last_states, rates = _Chain.apply(shapes, x, first_states, *tensors)
    else:
        arguments = layout, pack_inputs(shapes, x), first_states, pack(tensors)
        outputs, last_states, rates = _forward(*arguments, skips_silent=first_states is None)
    new_states = [
        stage.dynamics
        and NeuronState(
            view_of(last_states, voltage),
            current and view_of(last_states, current),
            None if stage.dynamics.threshold is None else rate,
        )
        for stage, voltage, current, rate in zip(
            stages, layout.voltages, layout.currents, rates.unbind(), strict=True
        )
    ]
    return view_of(outputs, layout.output), new_states


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shapes: tuple[StageShape, ...], x: Tensor, first_states: Any, *tensors: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs, packed = pack_inputs(shapes, x), pack(tensors)
        ctx.set_materialize_grads(False)
        layout = lay_out(shapes, x.shape, False)
        saved_drives = buffer(len(x), layout.saved_size)
        ctx.save_for_backward(inputs, first_states, saved_drives, *tensors, *packed)
        _, input_needs_grad, _, *needs_grad = ctx.needs_input_grad
        only_weights = sum(needs_grad) == sum(needs_grad[::STAGE_ADDRESSES])
        ctx.shapes, ctx.input_shape = shapes, x.shape
        ctx.skips_silent = first_states is None and only_weights and not input_needs_grad
        options = {"skips_silent": ctx.skips_silent, "saved_drives": saved_drives.data_ptr()}
        return _forward(layout, inputs, first_states, packed, **options)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Any, grad_last_states: Any, grad_rates: Any) -> Any:
        inputs, first_states, saved_drives, *saved = ctx.saved_tensors
        tensors, packed = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        _, input_needs_grad, state_needs_grad, *needs_grad = ctx.needs_input_grad
        layout = lay_out(ctx.shapes, ctx.input_shape, True)
        (samples, steps), step_shape = ctx.input_shape[:2], ctx.input_shape[2:]

        def or_zeros(given: Tensor | None, *shape: int) -> Tensor:
            return buffer(*shape).zero_() if given is None else given.contiguous()

        learns_decay = any(
            any(needs_grad[FIRST_CONSTANT + row :: STAGE_ADDRESSES])
            for row in (DECAY, CURRENT_DECAY)
        )
        if learns_decay:
            first_states = or_zeros(first_states, samples, layout.state_size)
        if learns_decay or grad_last_states is not None:
            grad_last_states = or_zeros(grad_last_states, samples, layout.state_size)
        grad_outputs = or_zeros(grad_outputs, samples, layout.output_size)
        grad_rates = or_zeros(grad_rates, len(layout.table), samples)

        input_view = activity_view(step_shape, steps)
        input_size = prod(step_shape[1:]) * steps * padded(step_shape[0])
        grad_inputs = buffer(samples, input_size) if input_needs_grad else None
        grad_states = buffer(samples, layout.state_size) if state_needs_grad else None
        gradients = buffer(workers.worker_count(samples), layout.gradient_size)
        weights = [tensors[0] if input_needs_grad else None, *tensors[::STAGE_ADDRESSES][1:]]
        transposed = list(map(transposed_weights, weights, layout.in_channels))
        transposed_addresses = address_table(transposed)
        _run(
            layout,
            (inputs, first_states, grad_outputs, grad_last_states, grad_rates),
            packed,
            skips_silent=ctx.skips_silent,
            saved_drives=saved_drives.data_ptr(),
            transposed_weights=transposed_addresses.buffer_info()[0],
            learns_decay=learns_decay,
            input_gradients=address_of(grad_inputs),
            state_gradients=address_of(grad_states),
            gradients=gradients.data_ptr(),
            gradient_size=layout.gradient_size,
        )
        total = gradients[0]
        for partial_sum in gradients[1:]:
            total += partial_sum
        grad_x = None if grad_inputs is None else view_of(grad_inputs, input_view)
        return None, grad_x, grad_states, *unpack_gradients(layout, total, tensors, needs_grad)


def _forward(
    layout: Layout, inputs: Tensor, first_states: Tensor | None, packed: Tensors, **options: int
) -> tuple[Tensor, Tensor, Tensor]:
    samples = len(inputs)
    results = (
        buffer(samples, layout.output_size),
        buffer(samples, layout.state_size),
        buffer(len(layout.voltages), samples),
    )
    _run(layout, (inputs, first_states, *results), packed, **options)
    return results


def _run(layout: Layout, buffers: tuple[Any, ...], packed: Tensors, **options: int) -> None:
    samples = len(buffers[0])
    count, scratch_size = workers.worker_count(samples), layout.scratch_size + layout.state_size
    scratch, addresses = buffer(count, scratch_size), address_table(packed)
    inputs, first_states, outputs, last_states, rates = map(address_of, buffers)
    workers.run(
        Job(
            workers=count,
            samples=samples,
            stage_count=len(layout.voltages),
            stages=layout.table_address,
            addresses=addresses.buffer_info()[0],
            scratch=scratch.data_ptr(),
            scratch_size=scratch_size,
            state_size=layout.state_size,
            inputs=inputs,
            first_states=first_states,
            outputs=outputs,
            output_size=layout.output_size,
            last_states=last_states,
            rates=rates,
            saved_size=layout.saved_size,
            **options,
        )
    )
