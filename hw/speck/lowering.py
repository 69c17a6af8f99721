"""A Network as Speck's cores take it: a convolution, neurons and sum pooling, in integers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hw.common.merging import merge_linear_layers
from hw.common.topology import Chain, Neurons
from spiking.errors import SpikingError
from spiking.interop.iaf import as_iaf, iaf_constants, with_sum_pooling
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Delay, Dense, Flatten, Part, Pooling, output_shape

_MAX_WEIGHT, _MAX_STATE = 2**7 - 1, 2**15 - 1
ADVICE = "Train the model snn-speck, which keeps within Speck's limits."


class Block(NamedTuple):
    """One core's work. `shape` is that of the neurons, which come before the pooling."""

    name: str
    input_shape: tuple[int, ...]
    convolution: Convolution
    threshold: int
    shape: tuple[int, ...]
    pool: int = 1


def lower(network: Network) -> list[Block]:
    """Raises `SpikingError` for layers that Speck does not have."""
    chain, blocks, source = Chain.of(network), list[Block](), network.input_shape
    for name in chain.feedback:
        raise _lack("recurrent synapses within a layer", name)
    pending: dict[str, Part] = {}
    for name, part in with_sum_pooling(chain.network(network)).layers.items():
        if isinstance(part, Delay):
            raise _lack("delays", name)
        if isinstance(part, Neurons):
            blocks.append(_block(name, pending, part, source))
            pending, source = {}, blocks[-1].shape
        elif isinstance(part, Pooling) and part.scale == 1 and blocks and not pending:
            blocks[-1] = blocks[-1]._replace(pool=blocks[-1].pool * part.side)
            source = output_shape(name, part, source)
        else:
            pending[name] = part
    for name in (name for name, part in pending.items() if not isinstance(part, Flatten)):
        raise _lack("outputs other than spikes", name)
    return blocks


def as_network(blocks: Sequence[Block], like: Network) -> Network:
    """The blocks as layers, with the encoder and the classes of `like`."""
    layers: dict[str, Part] = {}
    for number, block in enumerate(blocks, 1):
        weight = block.convolution.weight
        if weight.shape[1:] == block.input_shape and block.shape[1:] == (1, 1):
            layers[f"flatten{number}"] = Flatten()
            layers[f"dense{number}"] = Dense(weight.reshape(len(weight), -1))
        else:
            layers[f"conv{number}"] = block.convolution
        layers[f"iaf{number}"] = as_iaf(block.threshold)
        if block.pool > 1:
            layers[f"pool{number}"] = Pooling(block.pool, 1.0)
    ending = {} if blocks[-1].shape[1:] == (1, 1) else {"flatten": Flatten()}
    return replace(like, layers=layers | ending, sources={})


def _block(name: str, parts: dict[str, Part], neurons: Part, source: tuple[int, ...]) -> Block:
    if (iaf := iaf_constants(neurons)) is None or not iaf.is_usual:
        raise _lack("neurons other than the usual nn.IAF", name)
    synapses, source = merge_linear_layers(parts, source), (*source, 1, 1)[:3]
    if isinstance(synapses, Dense):  # a convolution whose kernel is the whole picture
        synapses = Convolution(synapses.weight.reshape(-1, *source), synapses.bias)
    if synapses.groups > 1 or max(synapses.dilation) > 1 or np.any(synapses.bias):
        raise _lack("groups, dilation or a bias that comes with each step", name)
    weight = (synapses.weight.T / iaf.threshold).T
    if not np.isfinite(weight).all():
        raise SpikingError(f"The layer {name!r} holds NaN or infinity. Train the network again.")
    # A core has one threshold, so the largest weight sets the scale of all.
    threshold = int(np.clip(_MAX_WEIGHT / max(np.abs(weight).max(), 1e-9), 1, _MAX_STATE // 2))
    integers = np.rint(weight * threshold).clip(-_MAX_WEIGHT, _MAX_WEIGHT).astype(np.float32)
    convolution = replace(synapses, weight=np.ascontiguousarray(integers), bias=None)
    return Block(name, source, convolution, threshold, output_shape(name, convolution, source))


def _lack(feature: str, layer: str) -> SpikingError:
    return SpikingError(f"Speck has no {feature}, as the layer {layer!r} would need. {ADVICE}")
