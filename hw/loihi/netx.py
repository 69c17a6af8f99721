"""The HDF5 file that lava-dl's `netx.hdf5.Network` loads. Its arrays are in torch's order.

netx has one delay for a pair of neurons. A dense layer with several is a group `taps` of whole netx
layers, one for each delay, which run_network.py connects to the neurons of the first.
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hw.loihi.chip import NO_DELAY, ChipLayer, ChipNetwork
from spiking.errors import SpikingError
from spiking.io.hdf5_writer import create_hdf5
from spiking.nn.parts import Convolution, Dense
from spiking.utils.files import PathLike, replacing

FORMAT_VERSION = 2


def write_netx(network: ChipNetwork, path: PathLike, classes: Sequence[Any] = ()) -> None:
    """Write a quantised network as netx HDF5.

    Parameters
    ----------
    network : ChipNetwork
    path : path
    classes : sequence, optional
        Class names. Like the window length, the reset interval and the input's delays, they are
        stored as attributes, which lava-dl ignores and run_network.py reads.
    """
    with replacing(path) as draft, create_hdf5(draft) as file:
        file.attrs.update(
            format_version=FORMAT_VERSION,
            steps=network.steps,
            reset_interval=network.reset_interval,
            input_delays=network.layers[0].delay.steps,
            classes=json.dumps(list(classes)),
        )
        for index, fields in enumerate(_entries(network)):
            for name, value in fields.items():
                file[f"layer/{index}/{name}"] = np.bytes_(value) if type(value) is str else value


def _entries(network: ChipNetwork) -> Iterator[dict[str, Any]]:
    is_flat = isinstance(network.layers[0].synapses, Dense)
    source = network.input_shapes[0]
    source = (math.prod(source),) if is_flat else source
    yield {"type": "input", "shape": source}
    for index, layer in enumerate(network.layers):
        if len(layer.shape) < len(source):
            yield {"type": "flatten", "shape": (math.prod(source),)}
        yield _delayed_fields(layer) if index and layer.delay != NO_DELAY else _fields(layer)
        source = layer.shape


def _delayed_fields(layer: ChipLayer) -> dict[str, Any]:
    """A tap whose weights are all zero is left out, since lava-dl cannot load one."""
    fields, delays = _fields(layer), layer.delay.steps
    taps = [
        fields | {"weight": weight} | ({"delay": delay} if delay else {})
        for weight, delay in zip(np.hsplit(fields["weight"], len(delays)), delays, strict=True)
        if weight.any()
    ]
    if len(taps) == 1:
        return taps[0]
    return {"type": "dense"} | {
        f"taps/{index}/{name}": value
        for index, tap in enumerate(taps)
        for name, value in tap.items()
    }


def _fields(layer: ChipLayer) -> dict[str, Any]:
    synapses = layer.synapses
    fields = {
        "type": "dense",
        "shape": layer.shape,
        "weight": synapses.weight.astype(np.int16),
        "neuron/type": "CUBA",
        "neuron/iDecay": layer.du + 1,
        "neuron/vDecay": layer.dv,
        "neuron/vThMant": layer.vth,
    }
    if layer.bias.any():
        fields["bias"] = layer.bias.astype(np.int16)
    if isinstance(synapses, Convolution):
        geometry = "stride", "padding", "dilation", "groups"
        return fields | {"type": "conv"} | {name: getattr(synapses, name) for name in geometry}
    if not synapses.weight.any():
        raise SpikingError(
            f"Every weight of the layer {layer.name!r} is zero on the chip, and lava-dl cannot "
            "load such a layer. Train the network again."
        )
    return fields
