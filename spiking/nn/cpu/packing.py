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
from spiking.nn.dynamics import NeuronState, check_state_shape
from spiking.nn.stage import Stage
from spiking.nn.surrogates import SHAPES
from spiking.utils.simd import aligned_empty

States = Sequence[NeuronState | None]
Tensors = Sequence[Tensor | None]

# malloc maps buffers of this many floats anew for each call. NumPy requests huge pages for them,
# which avoids most page faults, and torch does not.
_LARGE_BUFFER = 2**22


def kernel_order(weight: Tensor) -> Tensor:
    """The same weights, stored with the output channel innermost, so that no call copies them."""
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
    return 0 if tensor is None else tensor.data_ptr()


def address_table(tensors: Tensors) -> "array[int]":
    return array("q", map(address_of, tensors))


def view_of(rows: Tensor, view: View) -> Tensor:
    samples, size = rows.shape
    return rows.as_strided((samples, *view.shape), (size, *view.strides), view.offset)


def _pad_channels(tensor: Tensor) -> Tensor:
    missing = padded(tensor.shape[-1]) - tensor.shape[-1]
    return (functional.pad(tensor, (0, missing)) if missing else tensor).contiguous()


def pack(tensors: Tensors) -> list[Tensor | None]:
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


def transposed_weights(weight: Tensor | None, in_channels: int) -> Tensor | None:
    """The weights as `(tap, out channel, padded in channel)`, for the input gradient."""
    if weight is None:
        return None
    return _pad_channels(weight.reshape(len(weight), in_channels, -1).permute(2, 0, 1))


def unpack_gradients(
    layout: Layout, total: Tensor, tensors: Tensors, needs_grad: Sequence[bool]
) -> list[Tensor | None]:
    gradients: list[Tensor | None] = [None] * len(tensors)
    for index, tensor in enumerate(tensors):
        stage, slot = divmod(index, STAGE_ADDRESSES)
        if tensor is None or not needs_grad[index] or slot == FIRST_CONSTANT + RESET_DROP:
            continue
        gradient = total.as_strided(*layout.gradients[stage][slot])
        is_shared = slot != WEIGHTS and tensor.numel() == 1
        gradients[index] = (gradient.sum() if is_shared else gradient).view(tensor.shape)
    return gradients
