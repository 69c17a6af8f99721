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
    learns = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (x, first_states, *tensors)
    )
    if learns:
        outputs, last_states, rates = _Chain.apply(shapes, x, first_states, *tensors)
    else:
        inputs = pack_inputs(shapes, x)
        outputs, last_states, rates = _forward(
            layout, inputs, first_states, pack(tensors), sleeps=first_states is None
        )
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
        kept_drives = buffer(len(x), layout.kept_size)
        ctx.save_for_backward(inputs, first_states, kept_drives, *tensors, *packed)
        _, input_learns, _, *learns = ctx.needs_input_grad
        only_weights_learn = not input_learns and sum(learns) == sum(learns[::STAGE_ADDRESSES])
        ctx.shapes, ctx.input_shape = shapes, x.shape
        ctx.sleeps = first_states is None and only_weights_learn
        return _forward(
            layout,
            inputs,
            first_states,
            packed,
            sleeps=ctx.sleeps,
            kept_drives=kept_drives.data_ptr(),
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_outputs: Any, by_last_states: Any, by_rates: Any) -> Any:
        inputs, first_states, kept_drives, *saved = ctx.saved_tensors
        tensors, packed = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        _, input_learns, state_learns, *learns = ctx.needs_input_grad
        layout = lay_out(ctx.shapes, ctx.input_shape, True)
        (samples, steps), step_shape = ctx.input_shape[:2], ctx.input_shape[2:]

        def filled(given: Tensor | None, *shape: int) -> Tensor:
            return buffer(*shape).zero_() if given is None else given.contiguous()

        learns_decay = any(
            any(learns[FIRST_CONSTANT + row :: STAGE_ADDRESSES]) for row in (DECAY, CURRENT_DECAY)
        )
        if learns_decay:
            first_states = filled(first_states, samples, layout.state_size)
        if learns_decay or by_last_states is not None:
            by_last_states = filled(by_last_states, samples, layout.state_size)
        by_outputs = filled(by_outputs, samples, layout.output_size)
        by_rates = filled(by_rates, len(layout.table), samples)

        input_view = activity_view(step_shape, steps)
        input_size = prod(step_shape[1:]) * steps * padded(step_shape[0])
        by_inputs = buffer(samples, input_size) if input_learns else None
        by_states = buffer(samples, layout.state_size) if state_learns else None
        gradients = buffer(workers.worker_count(samples), layout.gradient_size)
        transposed = [
            None
            if weight is None or not (index or input_learns)
            else transposed_weights(weight, channels)
            for index, (weight, channels) in enumerate(
                zip(tensors[::STAGE_ADDRESSES], layout.in_channels, strict=True)
            )
        ]
        transposed_addresses = address_table(transposed)
        _run(
            layout,
            (inputs, first_states, by_outputs, by_last_states, by_rates),
            packed,
            sleeps=ctx.sleeps,
            kept_drives=kept_drives.data_ptr(),
            transposed_weights=transposed_addresses.buffer_info()[0],
            learns_decay=learns_decay,
            input_gradients=address_of(by_inputs),
            state_gradients=address_of(by_states),
            gradients=gradients.data_ptr(),
            gradient_size=layout.gradient_size,
        )
        total = gradients[0]
        for share in gradients[1:]:
            total += share
        by_x = None if by_inputs is None else view_of(by_inputs, input_view)
        return None, by_x, by_states, *unpack_gradients(layout, total, tensors, learns)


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
            kept_size=layout.kept_size,
            **options,
        )
    )
