"""The HDF5 file that lava-dl's `netx.hdf5.Network` loads. Its arrays are in torch's order.

netx has one delay for a pair of neurons. A dense layer with several is a group `taps` of whole netx
layers, one for each delay, which run_network.py connects to the neurons of the first.
Neurons other than LIF are a group `neuron/process`, with what run_network.py needs to build them.
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hw.common.merging import NO_DELAY
from hw.loihi import neurons as chip
from hw.loihi.chip import ChipLayer, ChipNetwork
from spiking.errors import SpikingError
from spiking.io.hdf5_writer import create_hdf5
from spiking.nn.parts import Convolution, Delay, Dense
from spiking.utils.files import PathLike, replacing

FORMAT_VERSION = 2
_GRADED_BITS = 24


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
            resets_itself=network.resets_itself,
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
        yield _layer_fields(layer, layer.delay if index else NO_DELAY)
        source = layer.shape


def _layer_fields(layer: ChipLayer, delay: Delay) -> dict[str, Any]:
    taps = _taps(layer, delay.steps)
    loop = {} if layer.feedback is None else {"weight_rec": layer.feedback.astype(np.int16)}
    fields = {"type": "dense_rec" if loop else taps[0]["type"]} | loop
    # netx gives recurrent synapses the delay and the message size of the layer's input.
    if len(taps) == 1 and not (loop and (delay != NO_DELAY or layer.model.is_graded)):
        return taps[0] | fields
    return fields | {
        f"taps/{index}/{name}": value
        for index, tap in enumerate(taps)
        for name, value in tap.items()
    }


def _taps(layer: ChipLayer, delays: tuple[int, ...]) -> list[dict[str, Any]]:
    """A tap whose weights are all zero is left out, since lava-dl cannot load one."""
    fields = _fields(layer)
    if delays == NO_DELAY.steps:
        return [fields]
    return [
        fields | {"weight": weight} | ({"delay": delay} if delay else {})
        for weight, delay in zip(np.hsplit(fields["weight"], len(delays)), delays, strict=True)
        if weight.any()
    ]


def _fields(layer: ChipLayer) -> dict[str, Any]:
    synapses = layer.synapses
    fields = {
        "type": "dense",
        "shape": layer.shape,
        "weight": synapses.weight.astype(np.int16),
    } | _neuron_fields(layer)
    if isinstance(synapses, Convolution):
        geometry = "stride", "padding", "dilation", "groups"
        return fields | {"type": "conv"} | {name: getattr(synapses, name) for name in geometry}
    if not synapses.weight.any():
        raise SpikingError(
            f"Every weight of the layer {layer.name!r} is zero on the chip, and lava-dl cannot "
            "load such a layer. Train the network again."
        )
    return fields


def _neuron_fields(layer: ChipLayer) -> dict[str, Any]:
    if isinstance(lif := layer.model, chip.LIF):
        bias = {"bias": layer.bias.astype(np.int16)} if layer.bias.any() else {}
        neuron = {"type": "CUBA", "iDecay": lif.du + 1, "vDecay": lif.dv, "vThMant": lif.vth}
        return bias | {f"neuron/{name}": value for name, value in neuron.items()}
    process, arguments, rest = _lava_process(layer.model, layer.bias)
    return {
        # netx knows no such type, so its own loader stops here instead of building other neurons.
        "neuron/type": "process",
        "neuron/process/type": process,
        "neuron/process/message_bits": _GRADED_BITS * layer.model.is_graded,
        "neuron/process/resets_each_step": isinstance(layer.model, chip.GradedLIF),
        **{f"neuron/process/arguments/{name}": value for name, value in arguments.items()},
        **{f"neuron/process/rest/{name}": value for name, value in rest.items()},
    }


def _lava_process(
    model: chip.ChipNeurons, bias: np.ndarray
) -> tuple[str, dict[str, Any], dict[str, int]]:
    """The process's name, its arguments, and the values of its variables at rest."""
    unit, bits = chip.DECAY_UNIT, chip.FRACTION_BITS
    # ATRLIF and RF_IZ fire on reaching their threshold, so it is one fractional step higher.
    threshold = (model.vth << bits) + 1
    if isinstance(model, chip.AdaptiveLIF):
        leaks = {"i": unit - 1, "v": model.dv, "r": model.dv, "theta": model.dtheta}
        arguments: dict[str, Any] = {f"delta_{name}": leak / unit for name, leak in leaks.items()}
        arguments |= {"theta_0": threshold / 2**bits, "theta_step": model.jump / 2**bits}
        rest = {"v": 0, "r": 0, "theta": threshold}
        return "ATRLIF", arguments | {"bias_mant": bias, "bias_exp": bits}, rest
    if isinstance(model, chip.ResonateAndFire):
        # Lava truncates its cosine and sine, so these aim at the middle of the wanted integers.
        cos, sin = (one + math.copysign(0.5, one) for one in (model.cos, model.sin))
        period, alpha = math.tau / math.atan2(sin, cos), 1 - math.hypot(cos, sin) / unit
        arguments = {"period": period, "alpha": alpha, "vth": threshold / 2**bits}
        return "RF_IZ", arguments | {"state_exp": bits, "decay_bits": 12}, {"real": 0, "imag": 0}
    assert not isinstance(model, chip.LIF)
    scale = 2**model.shift
    arguments = {"vth": model.vth / scale, "bias": bias / scale, "state_exp": model.shift}
    return "SigmaDelta", arguments, {"sigma": 0, "act": 0, "residue": 0}
