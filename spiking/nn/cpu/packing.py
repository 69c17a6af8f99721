"""Converting tensors to and from the memory order that the kernels read."""

from array import array
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from spiking.errors import SpikingError
from spiking.nn.cpu.allocator import padded
from spiking.nn.cpu.job import BIAS
from spiking.nn.cpu.layout import Layout, StageShape, View
from spiking.nn.cpu.products import PANEL
from spiking.nn.cpu.transpose import transpose
from spiking.nn.dynamics import RecurrentState, check_state_shape
from spiking.nn.reference import Tensors
from spiking.nn.stage import Stage
from spiking.utils.simd import aligned_empty

States = Sequence[Any]

# malloc maps buffers of this many floats anew for each call. NumPy requests huge pages for them,
# which avoids most page faults, and torch does not.
_LARGE_BUFFER = 2**22


def kernel_order(weight: Tensor) -> Tensor:
    """Return a weight in the memory order that the CPU kernel reads: output channel innermost.

    The kernel transposes a contiguous weight in every call. It uses one in this order without a
    copy, if `out` is a multiple of 16. Some torch tools, such as pruning, need contiguous weights.

    Parameters
    ----------
    weight : Tensor of shape (out, in) or (out, in, height, width)

    Returns
    -------
    Tensor
        The same shape and values, with other strides.

    Examples
    --------
    >>> layer.weight.data = kernel_order(layer.weight.data)
    """
    return weight.movedim(0, -1).contiguous().movedim(-1, 0)


def describe(stages: Sequence[Stage]) -> tuple[tuple[StageShape, ...], list[Tensor | None]]:
    """Each stage's shape, and a flat list of all their tensors, in the order of `job.WEIGHTS`."""
    shapes, may_learn = [], torch.is_grad_enabled()
    tensors: list[Tensor | None] = []
    for stage in stages:
        dynamics, weight, feedback, bias = stage.dynamics, stage.weight, stage.feedback, stage.bias
        if stage.feedback_bias is not None:
            bias = stage.feedback_bias if bias is None else bias + stage.feedback_bias
        constants = bias, *(dynamics.constants if dynamics else ())
        tensors += weight, feedback, *constants
        shapes.append(
            StageShape(
                None if weight is None else weight.shape,
                None if feedback is None else feedback.shape,
                stage.stride,
                stage.padding,
                stage.pool,
                stage.pool_scale,
                stage.source,
                stage.shortcut,
                stage.rate_gradient and weight is not None,
                dynamics.program if dynamics else None,
                dynamics.scalars if dynamics else (),
                tuple([0 if one is None else one.numel() for one in constants]),
                tuple([may_learn and one is not None and one.requires_grad for one in constants]),
            )
        )
    return tuple(shapes), tensors


def buffer(*shape: int) -> Tensor:
    """An uninitialised float32 tensor that starts on a cache line."""
    if prod(shape) >= _LARGE_BUFFER:
        return torch.from_numpy(aligned_empty(shape))
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def address_of(tensor: Tensor | None) -> int:
    """Every pointer that a kernel gets from a tensor comes from here."""
    if tensor is None:
        return 0
    if tensor.dtype != torch.float32 or not tensor.is_cpu:
        raise SpikingError(
            f"The input is float32 on the CPU, but the network is {tensor.dtype} on "
            f"{tensor.device}. Move one to match the other."
        )
    if type(tensor) not in (Tensor, torch.nn.Parameter) or not tensor.is_contiguous():
        raise SpikingError(
            "The CPU kernels need ordinary contiguous tensors, but a torch mode or hook has "
            "replaced one. Run the network within `spiking.nn.plain_torch()`."
        )
    return tensor.data_ptr()


def address_table(tensors: Tensors) -> "array[int]":
    return array("q", [0 if tensor is None else address_of(tensor) for tensor in tensors])


def view_of(rows: Tensor, view: View) -> Tensor:
    samples, size = rows.shape
    return rows.as_strided((samples, *view.shape), (size, *view.strides), view.offset)


def _pad_channels(tensor: Tensor) -> Tensor:
    missing = padded(tensor.shape[-1]) - tensor.shape[-1]
    return (functional.pad(tensor, (0, missing)) if missing else tensor).contiguous()


def _transposed(matrix: Tensor, columns: int, pitch: int) -> Tensor:
    """The first `columns` columns of `matrix` as rows, padded with zeros to `pitch`."""
    result, rows = buffer(columns, pitch), matrix.shape[0]
    transpose(address_of(matrix), address_of(result), matrix.numel() // rows, pitch, rows, columns)
    return result


def pack_weight(weight: Tensor) -> Tensor:
    if not weight.is_contiguous():
        return _pad_channels(weight.movedim(0, -1))
    outputs = weight.shape[0]
    return _transposed(weight, weight.numel() // outputs, padded(outputs))


def pack(layout: Layout, tensors: Tensors) -> list[Tensor | None]:
    """The tensors of `describe` in the kernel's order. Weights in `kernel_order` are not copied."""
    return [
        tensor if tensor is None else tensor.contiguous() if slot >= BIAS else pack_weight(tensor)
        for tensor, slot in zip(tensors, layout.slots, strict=True)
    ]


def pack_inputs(layout: Layout, x: Tensor) -> Tensor:
    pixel_major = x.permute(0, 3, 4, 1, 2) if x.ndim == 5 else x
    return _pad_channels(pixel_major) if layout.in_pitch > x.shape[2] else pixel_major.contiguous()


def pack_states(
    layout: Layout, stages: Sequence[Stage], samples: int, states: States
) -> Tensor | None:
    if not any(states):
        return None
    rows = buffer(samples, layout.state_size).zero_()
    for stage, state, views in zip(stages, states, layout.states, strict=True):
        if state is not None:
            for view, values in zip(views, values_in(stage, state, samples, views), strict=True):
                if values is not None:
                    view_of(rows, view).copy_(values)
    return rows


def values_in(stage: Any, state: Any, samples: int, views: Sequence[View]) -> list[Tensor | None]:
    """A stage's state as a tensor for each of its `views`."""
    shape = samples, *(views[0].shape if views else ())
    if stage.feedback is None:
        return list(stage.dynamics.values_in(state, shape))
    check_state_shape(output := state[1][:, 0], shape)
    return [*stage.dynamics.values_in(state[0], shape), output]


def state_in(stage: Stage, rows: Tensor, views: Sequence[View], rate: Tensor | None) -> Any:
    """A stage's state, as views of all the stages' states."""
    if stage.dynamics is None:
        return None
    values = [view_of(rows, view) for view in views]
    if stage.feedback is None:
        return stage.dynamics.state_of(values, rate)
    return RecurrentState(stage.dynamics.state_of(values[:-1], rate), values[-1][:, None])


def transposed_weights(packed: Tensor | None, shape: Any, in_channels: int) -> Tensor | None:
    """Packed weights of `shape` as `(panel, tap, out channel, in channel of the panel)`."""
    if packed is None:
        return None
    by_channel = packed.view(in_channels, -1, packed.shape[-1])[..., : shape[0]]
    if missing := -in_channels % PANEL:
        by_channel = functional.pad(by_channel, (0, 0, 0, 0, 0, missing))
    return by_channel.unflatten(0, (-1, PANEL)).permute(0, 2, 3, 1).contiguous()


def unpack_gradients(
    layout: Layout, total: Tensor, tensors: Tensors, needs_grad: Sequence[bool]
) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * len(tensors)
    for index, tensor in enumerate(tensors):
        if tensor is None or not needs_grad[index]:
            continue
        view, is_weight = layout.gradients[index], layout.slots[index] < BIAS
        if is_weight and tensor.is_contiguous():
            outputs, fan_in = view.shape[0], prod(view.shape[1:])
            matrix = total.as_strided((fan_in, padded(outputs)), (padded(outputs), 1), view.offset)
            gradient = _transposed(matrix, outputs, fan_in)
        else:
            gradient = total.as_strided(*view)
        is_shared = not is_weight and tensor.numel() == 1
        gradients[index] = (gradient.sum() if is_shared else gradient).view(tensor.shape)
    return gradients
