"""Merging the layers between two populations into one delay and one set of synapses."""

import math

import numpy as np

from spiking.errors import SpikingError
from spiking.nn.parts import Convolution, Delay, Dense, Flatten, MaxPooling, Part, Pooling

Synapses = Convolution | Dense

NO_DELAY = Delay((0,))
ADAPT = "or let `spiking deploy --adapt` make that change and fine-tune on training data"


def delay_among(parts: dict[str, Part]) -> Delay:
    """The delay between two populations. Pooling and flattening may come on either side of it."""
    found, is_too_late = NO_DELAY, False
    for name, part in parts.items():
        if isinstance(part, Delay):
            if is_too_late:
                raise SpikingError(
                    f"The delay {name!r} follows synapses or another delay, and a chip delays only "
                    "a layer's input. Use one delay, before the synapses."
                )
            found = part
        is_too_late |= isinstance(part, Delay | Convolution | Dense)
    return found


def merge_linear_layers(parts: dict[str, Part], source: tuple[int, ...]) -> Synapses:
    """Merge the layers between two populations into one, for a chip that has no pooling there."""
    synapses: Synapses | None = None
    side, scale = 1, 1.0  # pooling to fold into the next synapses
    for name, part in parts.items():
        if isinstance(part, Pooling) and isinstance(synapses, Convolution):
            synapses = _fold_pool_after(synapses, part)
        elif isinstance(part, Pooling):
            side, scale = side * part.side, scale * part.scale
        elif isinstance(part, Convolution | Dense) and synapses is None:
            synapses = part if side == 1 else _fold_pool_before(name, part, side, scale, source)
        elif isinstance(part, MaxPooling):
            raise SpikingError(
                f"The layer {name!r} max-pools real values, but the chip can max-pool only "
                "binary spikes. Train it with that layer after such neurons or with an average, "
                f"{ADAPT}."
            )
        elif not isinstance(part, Flatten | Delay):
            raise SpikingError(
                f"The layer {name!r} follows other synapses, and the chip needs neurons between "
                "them. Put LIF neurons there, or merge the two layers."
            )
    if synapses is not None:
        return synapses
    if len(source) != 3:
        return Dense(np.eye(math.prod(source), dtype=np.float32))
    weight = np.full((source[0], 1, side, side), scale, np.float32)
    return Convolution(weight, stride=(side, side), groups=source[0])


def _undilated_kernel(conv: Convolution) -> np.ndarray:
    """The kernel with its dilation written out as zeros."""
    height, width = (np.array(conv.weight.shape[2:]) - 1) * conv.dilation + 1
    kernel = np.zeros((*conv.weight.shape[:2], height, width), np.float32)
    kernel[..., :: conv.dilation[0], :: conv.dilation[1]] = conv.weight
    return kernel


def _times(pair: tuple[int, int], factor: int) -> tuple[int, int]:
    return pair[0] * factor, pair[1] * factor


def _fold_pool_after(conv: Convolution, pooling: Pooling) -> Convolution:
    side, single = pooling.side, _undilated_kernel(conv) * pooling.scale
    height, width = single.shape[2:]
    down, across = _times(conv.stride, side - 1)
    kernel = np.zeros((*single.shape[:2], height + down, width + across), np.float32)
    for top in range(0, down + 1, conv.stride[0]):
        for left in range(0, across + 1, conv.stride[1]):
            kernel[..., top : top + height, left : left + width] += single
    bias = None if conv.bias is None else conv.bias * (pooling.scale * side * side)
    return Convolution(kernel, bias, _times(conv.stride, side), conv.padding, groups=conv.groups)


def _fold_pool_before(
    name: str, synapses: Synapses, side: int, scale: float, source: tuple[int, ...]
) -> Synapses:
    channels, height, width = source
    block = np.full((side, side), scale, np.float32)
    if isinstance(synapses, Dense):
        pooled = synapses.weight.reshape(-1, channels, height // side, width // side)
        edges = (0, 0), (0, 0), (0, height % side), (0, width % side)
        weight = np.pad(np.kron(pooled, block), edges).reshape(len(pooled), -1)
        return Dense(weight, synapses.bias)
    if (synapses.padding[0] and height % side) or (synapses.padding[1] and width % side):
        raise SpikingError(
            f"The layer {name!r} pads a pooled {width}x{height} map whose edge the pooling left "
            "out, which no one convolution can do. Use strides instead of pooling, or sizes "
            f"that {side} divides."
        )
    stride, padding = _times(synapses.stride, side), _times(synapses.padding, side)
    kernel = np.kron(_undilated_kernel(synapses), block)
    return Convolution(kernel, synapses.bias, stride, padding, groups=synapses.groups)
