"""Running a trained spiking network on the CPU kernel, with NumPy and without torch."""

from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from spiking.nn.cpu import workers
from spiking.nn.cpu.allocator import padded
from spiking.nn.cpu.job import Job
from spiking.nn.cpu.layout import Layout, StageShape, lay_out
from spiking.nn.symbolic.graph import StepGraph
from spiking.nn.symbolic.program import OutputKind, program_for
from spiking.utils.simd import aligned_zeros

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class FrozenNeurons:
    """A layer's traced step, and the names of the arrays that are its constants."""

    name: str
    nodes: tuple[tuple[str | int | float, ...], ...]
    results: tuple[int, ...]
    kind: OutputKind
    constants: tuple[str, ...]
    scalars: tuple[float, ...]


@dataclass(frozen=True)
class FrozenStage:
    """A `Stage` as JSON values, with the name of an array in place of each tensor."""

    weight: str | None = None
    feedback: str | None = None
    bias: str | None = None
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    pool: int = 1
    pool_scale: float = 1.0
    source: int = 1
    shortcut: int = 0
    neurons: FrozenNeurons | None = None


@dataclass(frozen=True)
class Section:
    """A chain of stages, or else delays, or with neither a flattening."""

    stages: tuple[FrozenStage, ...] = ()
    delays: tuple[int, ...] = ()


class KernelNetwork:
    """`sections` in order, whose tensors are among `arrays`."""

    def __init__(self, sections: Sequence[Section], arrays: Arrays) -> None:
        self.sections, self.arrays = sections, arrays
        self._chains = {one: _Chain(one.stages, arrays) for one in sections if one.stages}

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelNetwork, (self.sections, self.arrays)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The output for `(batch, time, channel, ...)` input, from rest."""
        for section in self.sections:
            if section.stages:
                x = self._chains[section].from_rest(x)
            elif section.delays:
                longest, rest = max(section.delays), [(0, 0)] * (x.ndim - 2)
                history = np.pad(x, [(0, 0), (longest, 0), *rest])
                taps = [history[:, longest - delay :][:, : x.shape[1]] for delay in section.delays]
                x = np.concatenate(taps, 2)
            else:
                x = x.reshape(*x.shape[:2], -1)
        return x


class KernelStepper:
    """Runs a network on one sample, one step at a time, on buffers that are laid out once."""

    def __init__(self, network: KernelNetwork, input_shape: tuple[int, ...]) -> None:
        self._parts: list[_ChainStepper | _DelayLine | _Flattener] = []
        x = np.zeros(input_shape, np.float32)
        for section in network.sections:
            if section.stages:
                self._parts.append(_ChainStepper(section.stages, network.arrays, x.shape))
            else:
                delays = section.delays
                self._parts.append(_DelayLine(delays, x.shape) if delays else _Flattener())
            x = self._parts[-1].step(x)  # a trial step gives the next part's input shape
        self._chains = [part for part in self._parts if isinstance(part, _ChainStepper)]
        views = [one.head_input for one in self._chains if one.head_input is not None]
        self._head_input = views[-1] if views else None
        self.reset()

    def reset(self) -> None:
        for part in self._parts:
            part.reset()

    def step(self, counts: np.ndarray) -> np.ndarray:
        """The result may be a view, which the next step overwrites."""
        for part in self._parts:
            counts = part.step(counts)
        return counts.ravel()

    def head_input(self) -> np.ndarray | None:
        """What the last layer of weights got in the latest step, as `(channel, ...)`."""
        return self._head_input

    def firing(self) -> dict[str, np.ndarray]:
        layers = (item for chain in self._chains for item in chain.spikes.items())
        return {name: (fired != 0).ravel() for name, fired in layers}


class _Chain:
    """The stages' shapes, and their tensors in the kernel's order."""

    def __init__(self, stages: Sequence[FrozenStage], arrays: Arrays) -> None:
        shapes, self.tensors = [], []
        for stage in stages:
            neurons, program = stage.neurons, None
            names = (
                stage.weight,
                stage.feedback,
                stage.bias,
                *(neurons.constants if neurons else ()),
            )
            weight, feedback, *constants = tensors = [name and arrays[name] for name in names]
            self.tensors += [one if one is None else _packed(one) for one in tensors]
            if neurons:
                program = program_for(StepGraph(neurons.nodes, neurons.results), neurons.kind)
            sizes = tuple(0 if one is None else np.size(one) for one in constants)
            weights = (one if one is None else np.shape(one) for one in (weight, feedback))
            geometry = stage.stride, stage.padding, stage.pool, stage.pool_scale
            step = program, neurons.scalars if neurons else (), sizes, (False,) * len(sizes)
            links = stage.source, stage.shortcut, False
            shapes.append(StageShape._make((*weights, *geometry, *links, *step)))
        self.shapes = tuple(shapes)
        self.addresses = array("q", [0 if t is None else t.ctypes.data for t in self.tensors])
        self._spare_calls: deque[_Call] = deque(maxlen=1)

    def from_rest(self, x: np.ndarray) -> np.ndarray:
        """The latest call's buffers are kept. A thread takes them away while it uses them."""
        call = None
        with suppress(IndexError):
            call = self._spare_calls.pop()
        if call is None or call.size != (x.shape, workers.worker_count(len(x))):
            call = _Call(self, x.shape, has_state=False)
        output = np.array(call(x))
        self._spare_calls.append(call)
        return output


class _Call:
    """A chain's buffers and job for one shape of input. With a state, each call continues it."""

    def __init__(self, chain: _Chain, shape: tuple[int, ...], has_state: bool) -> None:
        samples, steps, channels, *sides = shape
        count = workers.worker_count(samples)
        # The job has only the addresses of these.
        self._referents = chain.tensors, chain.addresses
        self.size = shape, count
        self.layout = layout = lay_out(chain.shapes, tuple(shape), False)
        inputs = aligned_zeros((samples, *sides, steps, layout.in_pitch))
        self.inputs = np.moveaxis(inputs, (-2, -1), (1, 2))[:, :, :channels]
        self.scratch = aligned_zeros((count, layout.scratch_size + layout.state_size))
        self.outputs = aligned_zeros((samples, layout.output_size))
        self._last_states = aligned_zeros((samples, layout.state_size))
        self.states = aligned_zeros(self._last_states.shape) if has_state else None
        self._rates = aligned_zeros((len(chain.shapes), samples))
        self._output = _output_view(self.outputs, layout)
        self._job = Job(
            workers=count,
            samples=samples,
            stage_count=len(chain.shapes),
            stages=layout.table_address,
            addresses=chain.addresses.buffer_info()[0],
            per_channel=layout.per_channel.buffer_info()[0],
            scratch=self.scratch.ctypes.data,
            scratch_size=self.scratch.shape[1],
            state_size=layout.state_size,
            inputs=inputs.ctypes.data,
            first_states=0 if self.states is None else self.states.ctypes.data,
            outputs=self.outputs.ctypes.data,
            output_size=layout.output_size,
            last_states=self._last_states.ctypes.data,
            rates=self._rates.ctypes.data,
            skips_silent=not has_state,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.inputs[...] = x
        workers.run(self._job)
        if self.states is not None:
            self.states[...] = self._last_states
        return self._output


class _ChainStepper:
    def __init__(
        self, stages: Sequence[FrozenStage], arrays: Arrays, shape: tuple[int, ...]
    ) -> None:
        stages = _with_separate_pooling(stages)
        self._call = call = _Call(_Chain(stages, arrays), (1, 1, *shape), has_state=True)
        table = call.layout.table
        buffers = [*(call.scratch[0, row.output_at :] for row in table[:-1]), call.outputs[0]]
        outputs = list(map(_stage_output, buffers, table))
        self.spikes = {
            stage.neurons.name: output
            for stage, output in zip(stages, outputs, strict=True)
            if stage.neurons and stage.neurons.kind != "analog"
        }
        self.head_input = None
        for at, stage in enumerate(stages):
            if stage.weight:
                source = at - stage.source
                self.head_input = outputs[source].T if source >= 0 else call.inputs[0, 0]

    def reset(self) -> None:
        assert self._call.states is not None
        self._call.states.fill(0)

    def step(self, x: np.ndarray) -> np.ndarray:
        return self._call(x)[0, 0]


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


def _packed(tensor: Any) -> np.ndarray:
    """The output channel comes last, and is padded."""
    moved = np.moveaxis(tensor, 0, -1)
    packed = aligned_zeros((*moved.shape[:-1], padded(len(tensor))))
    packed[..., : len(tensor)] = moved
    return packed


def _output_view(rows: np.ndarray, layout: Layout) -> np.ndarray:
    strides = np.multiply((rows.shape[1], *layout.output.strides), rows.itemsize)
    return as_strided(rows, (len(rows), *layout.output.shape), strides)


def _with_separate_pooling(given: Sequence[FrozenStage]) -> list[FrozenStage]:
    """Each pooling as a stage of its own, so that the spikes before it can be read."""
    stages: list[FrozenStage] = []
    ends = [0]  # the number of new stages after each of the old ones
    for stage in given:
        links = stage.source, stage.shortcut
        source, shortcut = (back and len(stages) + 1 - ends[-back] for back in links)
        stages.append(replace(stage, pool=1, pool_scale=1.0, source=source, shortcut=shortcut))
        if stage.pool > 1:
            stages.append(FrozenStage(pool=stage.pool, pool_scale=stage.pool_scale))
        ends.append(len(stages))
    return stages


def _stage_output(memory: np.ndarray, row: Any) -> np.ndarray:
    """One step of a stage's output, as `(pixel, channel)`."""
    pixels, pitch = row.out_height * row.out_width, padded(row.channels)
    return memory[: pixels * pitch].reshape(pixels, pitch)[:, : row.channels]
