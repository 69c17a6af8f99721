"""Running spiking layers on one sample, one step at a time."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spiking.nn.backends import needs_torch_synapses
from spiking.nn.conversion import INACTIVE_IN_EVALUATION, leaves
from spiking.nn.cpu import workers
from spiking.nn.cpu.job import Job
from spiking.nn.cpu.layout import lay_out, padded
from spiking.nn.cpu.packing import address_table, buffer, describe, pack, view_of
from spiking.nn.delays import Delay
from spiking.nn.fusion import Chain, chain_from, flattens_whole_step
from spiking.nn.operations import fires, watching_spikes
from spiking.nn.overrides import is_fusable
from spiking.nn.stage import Stage


class ModuleStepper:
    """Calls a module with its explicit state. It takes any layers, recurrent ones included."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.reset()

    def reset(self) -> None:
        self._state = None

    @torch.inference_mode()
    def step(self, counts: np.ndarray) -> np.ndarray:
        """The last layer's output for one step of input."""
        self._latest = torch.from_numpy(counts).float()[None, None], self._state
        output, self._state = self._module(*self._latest)
        return output.numpy().ravel()

    @torch.inference_mode()
    def firing(self) -> dict[str, np.ndarray]:
        """Neurons are in row, column, channel order. Hooks are slow, so this repeats the step."""
        fired: dict[str, np.ndarray] = {}

        def record(name: str, spikes: Tensor) -> None:
            fired[name] = spikes[0, 0].movedim(0, -1).numpy().ravel() != 0

        with watching_spikes(self._module, record):
            self._module(*self._latest)
        return fired


class _ChainStepper:
    """Runs one chain in the training kernel, on buffers that are laid out once."""

    def __init__(self, chain: Chain, names: dict[Any, str], input_shape: tuple[int, ...]) -> None:
        chain = _with_separate_pooling(chain)
        stages = [stage if stage.norm is None else stage.without_norm() for stage in chain.stages]
        shapes, tensors = describe(stages)
        self._layout = layout = lay_out(shapes, (1, 1, *input_shape), False)
        self._weights = pack(layout, tensors)
        self._addresses = address_table(self._weights)
        inputs = _zeros(*input_shape[1:], layout.in_pitch)
        self._inputs = np.moveaxis(inputs, -1, 0)[: input_shape[0]]
        self._states, self._next_states = _zeros(layout.state_size), _zeros(layout.state_size)
        self._scratch = _zeros(layout.scratch_size + layout.state_size)
        self._rates, outputs = _zeros(len(shapes)), _zeros(layout.output_size)
        self._output = view_of(torch.from_numpy(outputs)[None], layout.output)[0, 0].numpy()
        self._job = Job(
            workers=1,
            samples=1,
            stage_count=len(shapes),
            stages=layout.table_address,
            addresses=self._addresses.buffer_info()[0],
            per_channel=layout.per_channel.buffer_info()[0],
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
        buffers = [*(self._scratch[row.output_at :] for row in layout.table[:-1]), outputs]
        self.spikes = {
            names[layer]: _stage_output(memory, row)
            for layer, memory, row in zip(chain.neurons, buffers, layout.table, strict=True)
            if layer is not None and fires(layer)
        }

    def reset(self) -> None:
        self._states.fill(0)

    def step(self, x: np.ndarray) -> np.ndarray:
        self._inputs[...] = x
        workers.run(self._job)
        self._states[...] = self._next_states
        return self._output


class _DelayLine:
    """A `Delay`, as a ring buffer of the latest steps."""

    def __init__(self, steps: tuple[int, ...], input_shape: tuple[int, ...]) -> None:
        self._steps, self._now = np.array(steps), 0
        self._ring = np.zeros((max(steps) + 1, *input_shape), np.float32)

    def reset(self) -> None:
        self._ring.fill(0)

    def step(self, x: np.ndarray) -> np.ndarray:
        self._now = (self._now + 1) % len(self._ring)
        self._ring[self._now] = x
        return self._ring[self._now - self._steps].reshape(-1, *x.shape[1:])


class _Flattener:
    def reset(self) -> None:
        pass

    def step(self, x: np.ndarray) -> np.ndarray:
        return x.ravel()


_Segment = _ChainStepper | _DelayLine | _Flattener


class KernelStepper:
    """Runs each chain of layers in the training kernel, and the delays between them in NumPy.

    For a single step, going through torch takes several times as long as the kernel itself.
    """

    def __init__(self, segments: list[_Segment]) -> None:
        self._segments = segments

    def reset(self) -> None:
        for segment in self._segments:
            segment.reset()

    def step(self, counts: np.ndarray) -> np.ndarray:
        """The result may be a view, which the next step overwrites."""
        for segment in self._segments:
            counts = segment.step(counts)
        return counts.ravel()

    def firing(self) -> dict[str, np.ndarray]:
        chains = (segment for segment in self._segments if isinstance(segment, _ChainStepper))
        return {name: (fired != 0).ravel() for one in chains for name, fired in one.spikes.items()}


@torch.no_grad()
def stepper_for(module: nn.Module, input_shape: tuple[int, ...]) -> KernelStepper | ModuleStepper:
    """The fastest stepper for a CPU copy of `module`, which takes steps of `input_shape`."""
    module = deepcopy(module).cpu().eval()
    layers = [layer for _, layer in leaves(module) if not isinstance(layer, INACTIVE_IN_EVALUATION)]
    names = {layer: name for name, layer in module.named_modules()}
    segments: list[_Segment] = []
    position, x = 0, _zeros(*input_shape)
    while position < len(layers):
        layer, chain = layers[position], chain_from(layers, position, has_pixels=x.ndim == 3)
        if _runs_in_kernel(chain):
            segments.append(_ChainStepper(chain, names, x.shape))
        elif is_fusable(layer) and isinstance(layer, Delay):
            segments.append(_DelayLine(layer.steps, x.shape))
        elif is_fusable(layer) and flattens_whole_step(layer):
            segments.append(_Flattener())
        else:
            return ModuleStepper(module)
        # A trial step gives the next segment's input shape.
        position, x = max(chain.end, position + 1), segments[-1].step(x)
    stepper = KernelStepper(segments)
    stepper.reset()
    return stepper


def _runs_in_kernel(chain: Chain) -> bool:
    return bool(chain.stages) and all(
        not (stage.dynamics and stage.dynamics.program is None)
        and not needs_torch_synapses(0, stage.weight is not None, stage.norm)
        for stage in chain.stages
    )


def _with_separate_pooling(chain: Chain) -> Chain:
    """Each pooling as a stage of its own, so that the spikes before it can be read."""
    stages: list[Stage] = []
    neurons: list[nn.Module | None] = []
    ends = [0]  # the number of new stages after each of the old ones
    for stage, layer in zip(chain.stages, chain.neurons, strict=True):
        links = stage.source, stage.shortcut
        source, shortcut = (back and len(stages) + 1 - ends[-back] for back in links)
        stages.append(stage._replace(pool=1, pool_scale=1.0, source=source, shortcut=shortcut))
        neurons.append(layer)
        if stage.pool > 1:
            stages.append(Stage(pool=stage.pool, pool_scale=stage.pool_scale))
            neurons.append(None)
        ends.append(len(stages))
    return Chain(stages, neurons, chain.end)


def _zeros(*shape: int) -> np.ndarray:
    """Aligned as the kernel wants."""
    return buffer(*shape).zero_().numpy()


def _stage_output(memory: np.ndarray, row: Any) -> np.ndarray:
    pixels, pitch = row.height * row.columns, padded(row.channels)
    return memory[: pixels * pitch].reshape(pixels, pitch)[:, : row.channels]
