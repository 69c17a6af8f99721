"""Run the network.net beside this script: on Loihi 2 if Intel's extension is there, else in Lava.

    python run_network.py [INPUT.npy]

INPUT is one clip as integer `(window, time, ...)` input. Without it, example.npz is run and checked
against its expected spikes. This needs Python 3.10, lava-nc 0.10, lava-dl 0.6 and h5py.
To use the network in code of your own, import `load` from here.
The lines for the chip follow lava-dl's tutorials, and have never been run on one.
A network with recurrence, or with neurons other than LIF, always runs in Lava's simulator.
"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import h5py
import numpy as np

# lava-dl imports these, but does not use them for these layers. Lava runs this file a second time.
if "torch" not in sys.modules and find_spec("torch") is None:
    sys.modules.update({"torch": Mock(), "lava.lib.dl.slayer.neuron.rf": Mock()})

from lava.lib.dl.netx import hdf5
from lava.lib.dl.netx.blocks.models import AbstractPyBlockModel
from lava.magma.core.decorator import implements
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.atrlif.process import ATRLIF
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.io import reset, sink, source
from lava.proc.rf_iz.process import RF_IZ
from lava.proc.sdn.process import SigmaDelta
from lava.utils.system import Loihi2

INPUT_BITS = 16  # without this, Lava counts any number of events on a pixel as one
PROCESSES = {"ATRLIF": ATRLIF, "RF_IZ": RF_IZ, "SigmaDelta": SigmaDelta}


class Network(hdf5.Network):
    """lava-dl's loader, extended for several delays, for other neurons, and to reset all state."""

    def _create(self) -> list[Any]:
        # lava-dl calls this method on its own class, so overriding it would have no effect.
        with patch.object(hdf5.Network, "get_neuron_params", _neuron_parameters):
            blocks: list[Any] = super()._create()
        if self.reset_interval and not self.net_config.f.attrs["resets_itself"]:
            for index, block in enumerate(blocks):
                _add_resets(block, self.reset_interval, self.reset_offset - 1 + index)
        return blocks

    @staticmethod
    def create_dense(layer_config: Any, **options: Any) -> tuple[Any, str]:
        if "taps" not in layer_config.f:
            return hdf5.Network.create_dense(layer_config, **options)
        first, *others = (layer_config["taps"][i] for i in range(len(layer_config["taps"])))
        block, table_entry = hdf5.Network.create_dense(first, **options | {"rec": False})
        block.taps, bits = [], block.input_message_bits
        for tap in others:
            delay = int(tap["delay"]) if "delay" in tap.f else 0
            synapses = DelayDense(weights=tap["weight"], delays=delay, num_message_bits=bits)
            block.inp.connect(synapses.s_in)
            synapses.a_out.connect(block.neuron.a_in)
            block.taps.append(synapses)
        if "weight_rec" in layer_config.f:
            weights, bits = layer_config["weight_rec"], block.output_message_bits
            block.synapse_rec = Dense(weights=weights, num_message_bits=bits)
            block.neuron.s_out.connect(block.synapse_rec.s_in)
            block.synapse_rec.a_out.connect(block.neuron.a_in)
        return block, table_entry


def _neuron_parameters(
    config: Any, netx_parameters: Any = hdf5.Network.get_neuron_params, **options: Any
) -> Any:
    if config["type"] != "process":
        return netx_parameters(config, **options)
    process = config.f["process"]

    def neurons(shape: tuple[int, ...]) -> Any:
        arguments = {name: value[()] for name, value in process["arguments"].items()}
        neuron = PROCESSES[config["process"]["type"]](shape=shape, **arguments)
        if isinstance(neuron, RF_IZ):
            neuron.a_in = neuron.a_imag_in
        neuron.rest = {name: int(value[()]) for name, value in process["rest"].items()}
        neuron.resets_each_step = process["resets_each_step"][()]
        return neuron

    return {"neuron_proc": neurons, "num_message_bits": int(process["message_bits"][()])}


def _add_resets(block: Any, interval: int, depth: int) -> None:
    """Clear what `LIFReset` does not, just before a window passes `depth` layers to reach it."""

    def clear(variable: Any, offset: int, value: int = 0, interval: int = interval) -> None:
        reset.Reset(reset_value=value, interval=interval, offset=offset).connect_var(variable)

    neuron = block.neuron
    for name, value in getattr(neuron, "rest", {}).items():
        clear(getattr(neuron, name), depth, value, 1 if neuron.resets_each_step else interval)
    if hasattr(block, "synapse_rec"):
        clear(block.synapse_rec.a_buff, depth)
    for synapses in (block.synapse, *getattr(block, "taps", ())):
        if isinstance(synapses, DelayDense):
            clear(synapses.a_buff, depth - 1)


@implements(proc=Network, protocol=LoihiProtocol)
class NetworkModel(AbstractPyBlockModel):
    """Lava looks for a process's model in the module of its class."""


def load(path: Path | str, windows: np.ndarray) -> tuple[Any, Any]:
    """The network, and a source that plays the windows one after another, with delayed copies."""
    with h5py.File(path) as file:
        interval, delays = int(file.attrs["reset_interval"]), file.attrs["input_delays"]
    net = Network(str(path), input_message_bits=INPUT_BITS, reset_interval=interval, reset_offset=1)
    shape = net.inp.shape[::-1]
    # Each layer adds one step of delay, so the last window needs that many extra steps.
    steps = np.zeros((len(windows) * interval + len(net), *shape), np.int32)
    count, length = windows.shape[:2]
    flat = windows.reshape(count, length, -1)
    slots = steps[: -len(net)].reshape(count, interval, len(delays), -1)
    for tap, delay in enumerate(delays):
        slots[:, delay:length, tap] = flat[:, : max(length - delay, 0)]
    return net, source.RingBuffer(data=steps.T)


def as_windows(steps: np.ndarray, delay: int, net: Any, windows: np.ndarray) -> np.ndarray:
    """`(time, ...)` spikes of the layer behind `delay` synapses, lined up with the input."""
    count, length = windows.shape[:2]
    outputs = steps[delay : delay + count * net.reset_interval]
    return outputs.reshape(count, net.reset_interval, *steps.shape[1:])[:, :length]


def run(path: Path, windows: np.ndarray) -> np.ndarray:
    """The last layer's `(window, time, neuron)` spikes."""
    net, player = load(path, windows)
    steps = player.data.shape[-1]
    recorder = sink.RingBuffer(shape=net.out.shape, buffer=steps)
    sent, received = player.s_out, net.out
    config = Loihi2SimCfg(select_tag="fixed_pt")
    # Reset processes write to variables of Lava's CPU models, which a chip may not allow.
    is_on_chip = Loihi2.is_loihi2_available and net.net_config.f.attrs["resets_itself"]
    if is_on_chip:
        from lava.proc.embedded_io.spike import NxToPyAdapter, PyToN3ConvAdapter, PyToNxAdapter

        # lava-dl's tutorials feed a convolution through its own adapter.
        adapter = PyToN3ConvAdapter if len(net.inp.shape) == 3 else PyToNxAdapter
        to_chip = adapter(shape=net.inp.shape, num_message_bits=INPUT_BITS)
        from_chip = NxToPyAdapter(shape=net.out.shape)
        sent.connect(to_chip.inp)
        received.connect(from_chip.inp)
        sent, received, config = to_chip.out, from_chip.out, Loihi2HwCfg(select_tag="fixed_pt")
    sent.connect(net.inp)
    received.connect(recorder.a_in)
    print("Running on", "Loihi 2" if is_on_chip else "Lava's simulator")
    net.run(RunSteps(steps), config)
    spikes = as_windows(recorder.data.get().T, len(net), net, windows)
    net.stop()
    return spikes.reshape(*windows.shape[:2], -1)


def main() -> None:
    folder = Path(__file__).parent
    example = np.load(folder / "example.npz")
    windows = np.load(sys.argv[1]) if sys.argv[1:] else example["inputs"]
    if windows.shape[1:] != example["inputs"].shape[1:] or windows.dtype.kind not in "biu":
        sys.exit(f"The input must be integer windows of shape {example['inputs'].shape[1:]}.")
    spikes = run(folder / "network.net", windows)
    with h5py.File(folder / "network.net") as file:
        classes = json.loads(file.attrs["classes"])
    votes = spikes.sum(axis=(0, 1)).reshape(len(classes), -1).sum(axis=1)
    has_label = votes.any() and windows.any()
    print("Label:", classes[votes.argmax()] if has_label else "none, as nothing fired")
    if not sys.argv[1:]:
        differing = np.count_nonzero(spikes != example["spikes"])
        print(f"Spikes that differ from those expected: {differing}")
        sys.exit(bool(differing))


if __name__ == "__main__":
    main()
