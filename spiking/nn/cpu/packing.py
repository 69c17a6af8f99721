"""Converting tensors to and from the memory order that the kernels read."""

from array import array
from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from spiking.errors import SpikingError
from spiking.nn.cpu.layout import (
    CONSTANTS,
    FIRST_CONSTANT,
    RESET_DROP,
    STAGE_ADDRESSES,
    WEIGHTS,
    Layout,
    StageShape,
    View,
    padded,
)
from spiking.nn.cpu.transpose import transpose
from spiking.nn.dynamics import NeuronState, check_state_shape
from spiking.nn.reference import Tensors
from spiking.nn.stage import Stage
from spiking.nn.surrogates import SHAPES
from spiking.utils.simd import aligned_empty

States = Sequence[NeuronState | None]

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
    """Each stage's shape, and a flat list of `STAGE_ADDRESSES` tensors per stage."""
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
    return array("q", map(address_of, tensors))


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


def _pack_weight(weight: Tensor) -> Tensor:
    if not weight.is_contiguous():
        return _pad_channels(weight.movedim(0, -1))
    outputs = weight.shape[0]
    return _transposed(weight, weight.numel() // outputs, padded(outputs))


def pack(tensors: Tensors) -> list[Tensor | None]:
    """The tensors of `describe` in the kernel's order. Weights in `kernel_order` are not copied."""
    packed = list(tensors)
    for index, tensor in enumerate(tensors):
        if tensor is not None:
            packed[index] = tensor.contiguous() if index % STAGE_ADDRESSES else _pack_weight(tensor)
    return packed


def pack_inputs(shapes: Sequence[StageShape], x: Tensor) -> Tensor:
    pixel_major = x.permute(0, 3, 4, 1, 2) if x.ndim == 5 else x
    return _pad_channels(pixel_major) if shapes[0].weight is None else pixel_major.contiguous()


def pack_states(layout: Layout, samples: int, states: States) -> Tensor | None:
    if not any(states):
        return None
    rows = buffer(samples, layout.state_size).zero_()
    for state, *views in zip(states, layout.voltages, layout.currents, strict=True):
        for given, view in zip(state or (), views, strict=False):
            if given is not None and view is not None:
                check_state_shape(given, (samples, *view.shape))
                view_of(rows, view).copy_(given)
    return rows


def transposed_weights(packed: Tensor | None, shape: StageShape, in_channels: int) -> Tensor | None:
    """Packed weights as `(tap, out channel, padded in channel)`, for the input gradient."""
    if packed is None or shape.weight is None:
        return None
    by_channel = packed.view(in_channels, -1, packed.shape[-1])[..., : shape.weight[0]]
    return _pad_channels(by_channel.permute(1, 2, 0))


def unpack_gradients(
    layout: Layout, total: Tensor, tensors: Tensors, needs_grad: Sequence[bool]
) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * len(tensors)
    for index, tensor in enumerate(tensors):
        stage, slot = divmod(index, STAGE_ADDRESSES)
        if tensor is None or not needs_grad[index] or slot == FIRST_CONSTANT + RESET_DROP:
            continue
        view = layout.gradients[stage][slot]
        if slot == WEIGHTS and tensor.is_contiguous():
            outputs, fan_in = view.shape[0], prod(view.shape[1:])
            matrix = total.as_strided((fan_in, padded(outputs)), (padded(outputs), 1), view.offset)
            gradient = _transposed(matrix, outputs, fan_in)
        else:
            gradient = total.as_strided(*view)
        is_shared = slot != WEIGHTS and tensor.numel() == 1
        gradients[index] = (gradient.sum() if is_shared else gradient).view(tensor.shape)
    return gradients
