"""A chain of stages as one differentiable torch operation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spiking.nn.cpu import workers
from spiking.nn.cpu.allocator import padded
from spiking.nn.cpu.job import CHAIN_INPUT, FEEDBACK, Job
from spiking.nn.cpu.layout import GROUP, Layout, StageShape, lay_out
from spiking.nn.cpu.packing import (
    States,
    address_of,
    address_table,
    buffer,
    describe,
    pack,
    pack_inputs,
    pack_states,
    state_in,
    transposed_weights,
    unpack_gradients,
    values_in,
    view_of,
)
from spiking.nn.reference import Tensors, needs_reference_backward, reference_backward, run_each
from spiking.nn.stage import Stage


def run_chain(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Run float32 `(batch, time, ...)` input through `stages`, which have no batch norm."""
    shapes, tensors = describe(stages)
    layout = lay_out(shapes, x.shape, False)
    inputs, first_states = pack_inputs(layout, x), pack_states(layout, stages, len(x), states)
    needs_grad = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (x, first_states, *tensors)
    )
    if needs_grad:
        description = stages, shapes, x.shape
        outputs, last_states, rates = _Chain.apply(description, inputs, first_states, *tensors)
    else:
        arguments = layout, inputs, first_states, pack(layout, tensors)
        outputs, last_states, rates = _forward(*arguments, skips_silent=first_states is None)
    new_states = [
        state_in(stage, last_states, views, rate)
        for stage, views, rate in zip(stages, layout.states, rates.unbind(), strict=True)
    ]
    return view_of(outputs, layout.output), new_states


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, description: Any, inputs: Tensor, first_states: Any, *tensors: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.stages, ctx.shapes, ctx.input_shape = description
        ctx.set_materialize_grads(False)
        layout = lay_out(ctx.shapes, ctx.input_shape, False)
        packed, saved_drives = pack(layout, tensors), buffer(len(inputs), layout.saved_size)
        # Detached aliases keep their memory if a parameter's is replaced, as `module.to` does.
        aliases = [None if tensor is None else tensor.detach() for tensor in (inputs, *packed)]
        ctx.save_for_backward(saved_drives, first_states, inputs, *tensors, *aliases)
        ctx.skips_silent = first_states is None and not ctx.needs_input_grad[1]
        options = {"skips_silent": ctx.skips_silent, "saved_drives": address_of(saved_drives)}
        return _forward(layout, inputs, first_states, packed, **options)

    @staticmethod
    def backward(ctx: Any, *grad_results: Any) -> Any:
        saved_drives, first_states, *saved = ctx.saved_tensors
        original_inputs, *tensors = saved[: len(saved) // 2]
        inputs, *packed = saved[len(saved) // 2 :]
        _, input_needs_grad, state_needs_grad, *needs_grad = ctx.needs_input_grad
        layout, samples = lay_out(ctx.shapes, ctx.input_shape, True), len(inputs)
        if needs_reference_backward(grad_results):
            forward = partial(_reference_forward, ctx.stages, layout, ctx.input_shape[2])
            arguments = original_inputs, first_states, *tensors
            return None, *reference_backward(forward, arguments, grad_results)
        grad_outputs, grad_last_states, grad_rates = grad_results

        def or_zeros(given: Tensor | None, *shape: int) -> Tensor:
            return buffer(*shape).zero_() if given is None else given.contiguous()

        if grad_last_states is not None:
            grad_last_states = grad_last_states.contiguous()
        grad_outputs = or_zeros(grad_outputs, samples, layout.output_size)
        grad_rates = or_zeros(grad_rates, len(layout.table), samples)

        *positions, channels = inputs.shape
        grad_inputs = buffer(*positions, padded(channels)) if input_needs_grad else None
        grad_states = buffer(samples, layout.state_size) if state_needs_grad else None
        gradients = buffer(workers.worker_count(samples), layout.gradient_size)
        transposed = _transposed_tensors(layout, ctx.shapes, packed, input_needs_grad)
        transposed_addresses = address_table(transposed)
        _run(
            layout,
            (inputs, first_states, grad_outputs, grad_last_states, grad_rates),
            packed,
            skips_silent=ctx.skips_silent,
            saved_drives=address_of(saved_drives),
            transposed_weights=transposed_addresses.buffer_info()[0],
            group=GROUP if any(shape.feedback for shape in ctx.shapes) else 1,
            input_gradients=address_of(grad_inputs),
            state_gradients=address_of(grad_states),
            gradients=address_of(gradients),
            gradient_size=layout.gradient_size,
        )
        total = gradients[0]
        for partial_sum in gradients[1:]:
            total += partial_sum
        grad_x = None if grad_inputs is None else grad_inputs[..., :channels]
        return None, grad_x, grad_states, *unpack_gradients(layout, total, tensors, needs_grad)


def _transposed_tensors(
    layout: Layout, shapes: Sequence[StageShape], packed: Tensors, input_needs_grad: bool
) -> Tensors:
    """Each stage's weights and feedback, where a gradient passes back through them."""
    tensors = []
    for index, (shape, first) in enumerate(zip(shapes, layout.first_tensors, strict=True)):
        is_needed = input_needs_grad or index - shape.source != CHAIN_INPUT
        weight, channels = packed[first] if is_needed else None, layout.in_channels[index]
        tensors.append(transposed_weights(weight, shape.weight, channels))
        neurons = shape.feedback[0] if shape.feedback else 0
        tensors.append(transposed_weights(packed[first + FEEDBACK], shape.feedback, neurons))
    return tensors


def _reference_forward(
    stages: Sequence[Stage],
    layout: Layout,
    channels: int,
    inputs: Tensor,
    first_states: Tensor | None,
    *tensors: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """`_Chain.forward` in plain torch, with its arguments and results in the same layout."""
    x = inputs[..., :channels].movedim((-2, -1), (1, 2))
    last_states = x.new_zeros(len(x), layout.state_size)
    rates = x.new_zeros(len(stages), len(x))
    rebuilt, states = [], []
    for stage, first, views in zip(stages, layout.first_tensors, layout.states, strict=True):
        weight, feedback, bias, *constants = tensors[first:]
        dynamics = stage.dynamics and stage.dynamics.with_constants(
            constants[: len(stage.dynamics.constants)]
        )
        stage = stage._replace(weight=weight, bias=bias, feedback=feedback, feedback_bias=None)
        rebuilt.append(stage._replace(dynamics=dynamics))
        states.append(None if first_states is None else state_in(stage, first_states, views, None))
    x, states = run_each(rebuilt, x, states)
    for index, (stage, state, views) in enumerate(zip(stages, states, layout.states, strict=True)):
        if state is not None:
            for view, values in zip(views, values_in(stage, state, len(x), views), strict=True):
                view_of(last_states, view).copy_(values)  # type: ignore[arg-type]
            if (rate := (state if stage.feedback is None else state.neurons).rate) is not None:
                rates[index] = rate
    outputs = x.new_zeros(len(x), layout.output_size)
    view_of(outputs, layout.output).copy_(x)
    return outputs, last_states, rates


def _forward(
    layout: Layout, inputs: Tensor, first_states: Tensor | None, packed: Tensors, **options: int
) -> tuple[Tensor, Tensor, Tensor]:
    samples = len(inputs)
    results = (
        buffer(samples, layout.output_size),
        buffer(samples, layout.state_size),
        buffer(len(layout.states), samples),
    )
    _run(layout, (inputs, first_states, *results), packed, **options)
    return results


def _run(layout: Layout, buffers: tuple[Any, ...], packed: Tensors, **options: int) -> None:
    samples = len(buffers[0])
    count, scratch_size = workers.worker_count(samples), layout.scratch_size + layout.state_size
    scratch, addresses = (
        buffer(count * options.get("group", 1), scratch_size),
        address_table(packed),
    )
    inputs, first_states, outputs, last_states, rates = map(address_of, buffers)
    workers.run(
        Job(
            workers=count,
            samples=samples,
            stage_count=len(layout.states),
            stages=layout.table_address,
            addresses=addresses.buffer_info()[0],
            per_channel=layout.per_channel.buffer_info()[0],
            scratch=address_of(scratch),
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
