"""Lowering a Network to the chip's structure: pairs of synapses and neurons, still in floats."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hw.loihi.chip import DECAY_UNIT, NO_DELAY, Synapses, output_shape
from spiking.errors import SpikingError
from spiking.nn.network import Network
from spiking.nn.parts import (
    Convolution,
    Delay,
    Dense,
    Flatten,
    MaxPooling,
    Part,
    Pooling,
    Population,
)

_ADAPT = "or let `spiking deploy --adapt` make that change and fine-tune on training data"


@dataclass(frozen=True, eq=False)
class Block:
    """Delays, synapses, and neurons that fire above 1 and reset to zero.

    `name` joins those of its layers in the network, the last of which is `population`. The weights
    were divided by each channel's threshold, the least of which was `unit`.
    """

    name: str
    population: str
    synapses: Synapses
    shape: tuple[int, ...]
    delay: Delay
    decay: float
    current_decay: float
    unit: float


def lower(network: Network) -> list[Block]:
    """One equivalent block per population. Raises `SpikingError` for unsupported layers."""
    if not network.is_chain:
        raise SpikingError("Only a chain of layers can run on Loihi.")
    blocks: list[Block] = []
    pending: dict[str, Part] = {}
    source = network.input_shape
    for name, part in with_pooling_neurons(network).layers.items():
        if not isinstance(part, Population):
            pending[name] = part
            continue
        delay = _delay_among(pending)
        source = delay.output_shape(source)
        synapses = _merge_linear_layers(pending, source)
        names = [name for name, part in pending.items() if not isinstance(part, Flatten)]
        blocks.append(_block([*names, name], delay, synapses, part, source))
        pending, source = {}, blocks[-1].shape
    if trailing := [name for name, part in pending.items() if not isinstance(part, Flatten)]:
        raise _non_spiking_error(trailing[-1])
    if not blocks:
        raise SpikingError("This network has no neurons, so there is nothing to run on Loihi.")
    return blocks


def with_pooling_neurons(network: Network) -> Network:
    """Replace max pooling of spikes by sum pooling and a memoryless neuron: a logical OR."""
    layers: dict[str, Part] = {}
    before: Part | None = None
    for name, part in network.layers.items():
        if isinstance(part, MaxPooling) and isinstance(before, Population):
            layers[name] = Pooling(part.side, 1.0)
            name, part = f"{name}_any", Population(np.zeros(1), threshold=np.full(1, 0.5))
        layers[name] = before = part
    return replace(network, layers=layers)


def adapted(network: Network) -> tuple[Network, list[str]]:
    """The nearest network that the chip supports, and a list of the changes. It needs training."""
    layers, changes = dict(with_pooling_neurons(network).layers), []
    last_name, last = next(reversed(layers.items()))
    if isinstance(last, Dense):
        layers[f"{last_name}_neurons"] = Population(np.full(1, 0.5, np.float32))
    for name, part in layers.items():
        if isinstance(part, MaxPooling):
            layers[name] = Pooling(part.side, 1 / part.side**2)
            changes.append(f"{name!r} now averages")
        if not isinstance(part, Population):
            continue
        if part.threshold is None:
            part = replace(part, threshold=np.ones(1, np.float32))
            changes.append(f"{name!r} now fires")
        if part.reset_drop is not None:
            part = replace(part, reset_drop=None)
            changes.append(f"{name!r} now resets to zero")
        if _varies(part.decay) or _varies(part.current_decay):
            current = None if part.current_decay is None else part.current_decay.mean(keepdims=True)
            part = replace(part, decay=part.decay.mean(keepdims=True), current_decay=current)
            changes.append(f"{name!r} now has one decay")
        layers[name] = part
    return replace(network, layers=layers), changes


def _non_spiking_error(name: str) -> SpikingError:
    return SpikingError(
        f"The layer {name!r} outputs real values, but Loihi's layers output only spikes. "
        f"Train it with LIF neurons, {_ADAPT}."
    )


def _varies(decay: np.ndarray | None) -> bool:
    return decay is not None and bool(np.ptp(decay) > 1 / DECAY_UNIT)


def _block(
    names: list[str], delay: Delay, synapses: Synapses, neurons: Population, source: tuple[int, ...]
) -> Block:
    name = "+".join(names)
    if neurons.threshold is None:
        raise _non_spiking_error(name)
    if neurons.reset_drop is not None:
        raise SpikingError(
            f"The layer {name!r} resets by subtraction, and Lava's LIF resets only to zero. Train "
            f"it with reset to zero (in snnTorch, reset_mechanism='zero'), {_ADAPT}."
        )
    if _varies(neurons.decay) or _varies(neurons.current_decay):
        raise SpikingError(
            f"The neurons of the layer {name!r} decay at different rates, and Loihi has one rate "
            f"for a layer. Train it with one decay, {_ADAPT}."
        )
    shape = output_shape(synapses, source, name)
    threshold = neurons.threshold if np.ptp(neurons.threshold) else neurons.threshold[:1]
    if len(threshold) not in (1, shape[0]) or not (threshold > 0).all():
        raise SpikingError(
            f"On Loihi, the layer {name!r} needs a threshold above zero, and at most one for each "
            "channel. Train it with such thresholds."
        )
    weight = (synapses.weight.T / threshold).T
    bias = None if synapses.bias is None else synapses.bias / threshold
    if not (np.isfinite(weight).all() and (bias is None or np.isfinite(bias).all())):
        raise SpikingError(f"The layer {name!r} holds NaN or infinity. Train the network again.")
    current_decay = 0 if neurons.current_decay is None else neurons.current_decay.mean()
    constants = map(float, (neurons.decay.mean(), current_decay, threshold.min()))
    scaled = replace(synapses, weight=weight, bias=bias)
    return Block(name, names[-1], scaled, shape, delay, *constants)


def _delay_among(parts: dict[str, Part]) -> Delay:
    """The delay between two populations. Pooling and flattening may come on either side of it."""
    found, is_too_late = NO_DELAY, False
    for name, part in parts.items():
        if isinstance(part, Delay):
            if is_too_late:
                raise SpikingError(
                    f"The delay {name!r} follows synapses or another delay, and Loihi delays only "
                    "a layer's input. Use one delay, before the synapses."
                )
            found = part
        is_too_late |= isinstance(part, Delay | Convolution | Dense)
    return found


def _merge_linear_layers(parts: dict[str, Part], source: tuple[int, ...]) -> Synapses:
    """Merge the layers between two populations into one, because netx has no pooling."""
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
                f"The layer {name!r} max-pools real values, but Loihi can max-pool only "
                f"spikes. Train it with that layer after the neurons or with an average, {_ADAPT}."
            )
        elif not isinstance(part, Flatten | Delay):
            raise SpikingError(
                f"The layer {name!r} follows other synapses, and Loihi needs neurons between "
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
