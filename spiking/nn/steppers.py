"""Running a Network on one sample, one step at a time."""

from typing import Any

import numpy as np
import torch

from spiking.nn.containers import call
from spiking.nn.cpu import workers
from spiking.nn.cpu.job import Job
from spiking.nn.cpu.layout import lay_out, padded
from spiking.nn.cpu.packing import address_table, buffer, describe, pack
from spiking.nn.fusion import Chain, chain_from
from spiking.nn.network import Network
from spiking.nn.operations import fires


class LayerStepper:
    """Calls each layer in turn. It takes any network."""

    def __init__(self, network: Network) -> None:
        self._layers = dict(network.to_module().eval().named_children())

    def rest(self) -> None:
        self._states: dict[str, Any] = dict.fromkeys(self._layers)

    @torch.inference_mode()
    def step(self, counts: np.ndarray) -> np.ndarray:
        """From one step of input to the last layer's output."""
        x, self._outputs = torch.from_numpy(counts).float()[None, None], {}
        for name, layer in self._layers.items():
            x, self._states[name] = call(layer, x, self._states[name])
            self._outputs[name] = x
        return x.numpy().ravel()

    def firing(self) -> dict[str, np.ndarray]:
        """Neurons are in row, column, channel order."""
        return {
            name: self._outputs[name][0, 0].movedim(0, -1).numpy().ravel() != 0
            for name, layer in self._layers.items()
            if fires(layer)
        }


class KernelStepper:
    """Runs a whole chain in the training kernel, on buffers that are laid out once.

    For a single step, going through torch takes several times as long as the kernel itself.
    """

    def __init__(self, network: Network, chain: Chain) -> None:
        shapes, tensors = describe(chain.stages)
        self._layout = layout = lay_out(shapes, (1, 1, *network.input_shape), False)
        self._weights = pack([tensor if tensor is None else tensor.detach() for tensor in tensors])
        self._addresses = address_table(self._weights)
        channels, height, width = network.input_shape
        self._inputs = _zeros(height, width, channels).transpose(2, 0, 1)
        self._states, self._next_states = _zeros(layout.state_size), _zeros(layout.state_size)
        self._scratch = _zeros(layout.scratch_size + layout.state_size)
        self._rates, outputs = _zeros(len(shapes)), _zeros(layout.output_size)
        self._output = outputs[: layout.output.shape[1]]
        self._job = Job(
            workers=1,
            samples=1,
            stage_count=len(shapes),
            stages=layout.table_address,
            addresses=self._addresses.buffer_info()[0],
            scratch=self._scratch.ctypes.data,
            scratch_size=len(self._scratch),
            state_size=layout.state_size,
            inputs=self._inputs.ctypes.data,
            first_states=self._states.ctypes.data,
            outputs=outputs.ctypes.data,
            output_size=layout.output_size,
            last_states=self._next_states.ctypes.data,
            rates=self._rates.ctypes.data,
        )
        names = list(network.layers)
        places = [*(self._scratch[row.output_at :] for row in layout.table[:-1]), outputs]
        self._spikes = {
            names[index]: _stage_output(place, row)
            for index, place, row in zip(chain.neuron_indices, places, layout.table, strict=True)
            if index is not None and row.fires
        }

    def rest(self) -> None:
        self._states.fill(0)

    def step(self, counts: np.ndarray) -> np.ndarray:
        """The result is a view, which the next step overwrites."""
        self._inputs[...] = counts
        workers.run(self._job)
        self._states[...] = self._next_states
        return self._output

    def firing(self) -> dict[str, np.ndarray]:
        """A layer that is pooled gives its blocks instead of its neurons."""
        return {name: (spikes != 0).ravel() for name, spikes in self._spikes.items()}


def stepper_for(network: Network) -> KernelStepper | LayerStepper:
    layers = list(network.to_module().eval())
    chain = chain_from(layers, 0, has_pixels=True)
    if chain.end == len(layers) and chain.stages[0].weight is not None:
        return KernelStepper(network, chain)
    return LayerStepper(network)


def _zeros(*shape: int) -> np.ndarray:
    """Aligned as the kernel wants."""
    return buffer(*shape).zero_().numpy()


def _stage_output(memory: np.ndarray, row: Any) -> np.ndarray:
    pixels, pitch = (row.height // row.pool) * (row.columns // row.pool), padded(row.channels)
    return memory[: pixels * pitch].reshape(pixels, pitch)[:, : row.channels]
