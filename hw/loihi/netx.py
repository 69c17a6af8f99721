"""The HDF5 file that lava-dl's `netx.hdf5.Network` loads. Its arrays are in torch's order."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from hw.loihi.chip import ChipLayer, ChipNetwork
from spiking.errors import SpikingError
from spiking.nn.network import Convolution, Dense
from spiking.utils.files import PathLike, replacing

FORMAT_VERSION = 1


def write_netx(network: ChipNetwork, path: PathLike, classes: Sequence[Any] = ()) -> None:
    """Write a quantised network as netx HDF5.

    Parameters
    ----------
    network : ChipNetwork
    path : path
    classes : sequence, optional
        Class names. Like the window length and the reset interval, they are stored as attributes,
        which lava-dl ignores and run_network.py reads.
    """
    with replacing(path) as draft, h5py.File(draft, "w") as file:
        file.attrs.update(
            format_version=FORMAT_VERSION,
            steps=network.steps,
            reset_interval=network.reset_interval,
            classes=json.dumps(list(classes)),
        )
        for index, fields in enumerate(_entries(network)):
            for name, value in fields.items():
                file[f"layer/{index}/{name}"] = np.bytes_(value) if type(value) is str else value


def _entries(network: ChipNetwork) -> Iterator[dict[str, Any]]:
    is_flat = isinstance(network.layers[0].synapses, Dense)
    source = (math.prod(network.input_shape),) if is_flat else network.input_shape
    yield {"type": "input", "shape": source}
    for layer in network.layers:
        if len(layer.shape) < len(source):
            yield {"type": "flatten", "shape": (math.prod(source),)}
        yield _fields(layer)
        source = layer.shape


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
