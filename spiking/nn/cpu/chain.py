"""A chain of stages as one differentiable torch operation."""

from array import array
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from spiking.errors import SpikingError
from spiking.nn.cpu import workers
from spiking.nn.cpu.layout import (
    CONSTANTS,
    CURRENT_DECAY,
    DECAY,
    FIRST_CONSTANT,
    RESET_DROP,
    STAGE_ADDRESSES,
    Layout,
    StageShape,
    View,
    activity_view,
    lay_out,
    padded,
)
from spiking.nn.cpu.passes import Job
from spiking.nn.dynamics import NeuronState, check_state_shape
from spiking.nn.stage import Stage
from spiking.nn.surrogates import SHAPES

States = Sequence[NeuronState | None]
Tensors = Sequence[Tensor | None]


def run_chain(stages: Sequence[Stage], x: Tensor, states: States) -> tuple[Tensor, States]:
    """Run float32 `(batch, time, ...)` input through `stages`, which have no batch norm."""
    shapes, tensors = _describe(stages)
    layout = lay_out(shapes, x.shape[1], x.shape[2:], False)
    first_states = _pack_states(layout, len(x), states)
    learns = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (x, first_states, *tensors)
    )
    if learns:
        outputs, last_states, rates = _Chain.apply(shapes, x, first_states, *tensors)
    else:
        inputs = _pack_inputs(shapes, x)
        outputs, last_states, rates = _forward(layout, inputs, first_states, _pack(tensors))
    new_states = [
        stage.dynamics
        and NeuronState(
            _view(last_states, voltage),
            current and _view(last_states, current),
            None if stage.dynamics.threshold is None else rate,
        )
        for stage, voltage, current, rate in zip(
            stages, layout.voltages, layout.currents, rates.unbind(), strict=True
        )
    ]
    return _view(outputs, layout.output), new_states


def kernel_order(weight: Tensor) -> Tensor:
    """The same weights, stored with the output channel innermost, so that no call copies them."""
    return weight.movedim(0, -1).contiguous().movedim(-1, 0)


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shapes: tuple[StageShape, ...], x: Tensor, first_states: Any, *tensors: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs, packed = _pack_inputs(shapes, x), _pack(tensors)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, first_states, *tensors, *packed)
        ctx.shapes, ctx.steps, ctx.step_shape = shapes, x.shape[1], x.shape[2:]
        layout = lay_out(shapes, ctx.steps, ctx.step_shape, False)
        return _forward(layout, inputs, first_states, packed)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_outputs: Any, by_last_states: Any, by_rates: Any) -> Any:
        inputs, first_states, *saved = ctx.saved_tensors
        tensors, packed = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        _, input_learns, state_learns, *learns = ctx.needs_input_grad
        layout = lay_out(ctx.shapes, ctx.steps, ctx.step_shape, True)
        samples = len(inputs)

        def filled(given: Tensor | None, *shape: int) -> Tensor:
            return _buffer(*shape).zero_() if given is None else given.contiguous()

        learns_decay = any(
            any(learns[FIRST_CONSTANT + row :: STAGE_ADDRESSES]) for row in (DECAY, CURRENT_DECAY)
        )
        if learns_decay:
            first_states = filled(first_states, samples, layout.state_size)
        if learns_decay or by_last_states is not None:
            by_last_states = filled(by_last_states, samples, layout.state_size)
        by_outputs = filled(by_outputs, samples, layout.output_size)
        by_rates = filled(by_rates, len(layout.table), samples)

        input_view = activity_view(ctx.step_shape, ctx.steps)
        input_size = prod(ctx.step_shape[1:]) * ctx.steps * padded(ctx.step_shape[0])
        by_inputs = _buffer(samples, input_size) if input_learns else None
        by_states = _buffer(samples, layout.state_size) if state_learns else None
        gradients = _buffer(workers.worker_count(samples), layout.gradient_size)
        transposed = [
            None if weight is None or not (index or input_learns) else _transposed(weight, row)
            for index, (weight, row) in enumerate(
                zip(tensors[::STAGE_ADDRESSES], layout.table, strict=True)
            )
        ]
        transposed_addresses = _addresses(transposed)
        _run(
            layout,
            (inputs, first_states, by_outputs, by_last_states, by_rates),
            packed,
            transposed_weights=transposed_addresses.buffer_info()[0],
            learns_decay=learns_decay,
            input_gradients=_address(by_inputs),
            state_gradients=_address(by_states),
            gradients=gradients.data_ptr(),
            gradient_size=layout.gradient_size,
        )
        total = gradients[0]
        for share in gradients[1:]:
            total += share
        by_x = None if by_inputs is None else _view(by_inputs, input_view)
        return None, by_x, by_states, *_unpack_gradients(layout, total, tensors, learns)


def _forward(
    layout: Layout, inputs: Tensor, first_states: Tensor | None, packed: Tensors
) -> tuple[Tensor, Tensor, Tensor]:
    samples = len(inputs)
    results = (
        _buffer(samples, layout.output_size),
        _buffer(samples, layout.state_size),
        _buffer(len(layout.voltages), samples),
    )
    _run(layout, (inputs, first_states, *results), packed)
    return results


def _run(layout: Layout, buffers: tuple[Any, ...], packed: Tensors, **backward: int) -> None:
    samples = len(buffers[0])
    count, scratch_size = workers.worker_count(samples), layout.scratch_size + layout.state_size
    scratch, addresses = _buffer(count, scratch_size), _addresses(packed)
    inputs, first_states, outputs, last_states, rates = map(_address, buffers)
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
            **backward,
        )
    )


def _describe(stages: Sequence[Stage]) -> tuple[tuple[StageShape, ...], list[Tensor | None]]:
    """Each stage's shape, and its `STAGE_ADDRESSES` tensors."""
    shapes, tensors = [], []
    for stage in stages:
        dynamics = stage.dynamics
        # With no decay and no threshold, a neuron passes its drive on unchanged.
        constants = (stage.bias, *(dynamics.constants if dynamics else [None] * (CONSTANTS - 1)))
        tensors += [stage.weight, *constants]
        shapes.append(
            StageShape(
                None if stage.weight is None else stage.weight.shape,
                stage.stride,
                stage.padding,
                tuple([0 if constant is None else constant.numel() for constant in constants]),
                stage.pool,
                stage.pool_scale,
                SHAPES.index(dynamics.surrogate.shape) if dynamics else 0,
                dynamics.surrogate.k if dynamics else 0,
            )
        )
    return tuple(shapes), tensors


def _buffer(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _addresses(tensors: Tensors) -> "array[int]":
    return array("q", map(_address, tensors))


def _view(rows: Tensor, view: View) -> Tensor:
    samples, size = rows.shape
    return rows.as_strided((samples, *view.shape), (size, *view.strides), view.offset)


def _pad_channels(tensor: Tensor) -> Tensor:
    missing = padded(tensor.shape[-1]) - tensor.shape[-1]
    return (functional.pad(tensor, (0, missing)) if missing else tensor).contiguous()


def _pack(tensors: Tensors) -> list[Tensor | None]:
    packed = list(tensors)
    for index, tensor in enumerate(tensors):
        if tensor is None:
            continue
        if tensor.dtype != torch.float32 or not tensor.is_cpu:
            raise SpikingError(
                f"The input is float32 on the CPU, but the network is {tensor.dtype} on "
                f"{tensor.device}. Move one to match the other."
            )
        is_weight = index % STAGE_ADDRESSES == 0
        packed[index] = _pad_channels(tensor.movedim(0, -1)) if is_weight else tensor.contiguous()
    return packed


def _pack_inputs(shapes: Sequence[StageShape], x: Tensor) -> Tensor:
    by_pixel = x.permute(0, 3, 4, 1, 2) if x.ndim == 5 else x
    return _pad_channels(by_pixel) if shapes[0].weight is None else by_pixel.contiguous()


def _pack_states(layout: Layout, samples: int, states: States) -> Tensor | None:
    if not any(states):
        return None
    rows = _buffer(samples, layout.state_size).zero_()
    for state, *views in zip(states, layout.voltages, layout.currents, strict=True):
        for given, view in zip(state or (), views, strict=False):
            if given is not None and view is not None:
                check_state_shape(given, (samples, *view.shape))
                _view(rows, view).copy_(given)
    return rows


def _transposed(weight: Tensor, row: Any) -> Tensor:
    by_tap = weight.reshape(len(weight), int(row.in_channels), -1).permute(2, 0, 1)
    return _pad_channels(by_tap)


def _unpack_gradients(
    layout: Layout, total: Tensor, tensors: Tensors, learns: Sequence[bool]
) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * len(tensors)
    for index, tensor in enumerate(tensors):
        stage, slot = divmod(index, STAGE_ADDRESSES)
        if tensor is None or not learns[index] or slot == FIRST_CONSTANT + RESET_DROP:
            continue
        row = layout.table[stage]
        width, channels = int(row.width), int(row.channels)
        if slot < FIRST_CONSTANT:
            part = total[row.weight_gradient_at : row.constant_gradient_at]
            gradients[index] = part.view(*tensor.shape[1:], width)[..., :channels].movedim(-1, 0)
        else:
            part = total[row.constant_gradient_at + (slot - FIRST_CONSTANT) * width :][:channels]
            gradients[index] = (part if tensor.numel() > 1 else part.sum()).view(tensor.shape)
    return gradients
