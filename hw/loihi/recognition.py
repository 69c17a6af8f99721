"""Recognising the neurons that Lava has, by what their step computes and not by their name."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from hw.loihi import neurons as chip
from hw.loihi.neurons import ChipNeurons
from spiking import nn
from spiking.errors import SpikingError
from spiking.nn.parts import Population, TracedPopulation
from spiking.nn.stored import Definition, StoredTensor
from spiking.nn.symbolic.graph import operands
from spiking.nn.zoo import UNLIMITED_LEVELS

_TRACED: dict[type[ChipNeurons], Any] = {
    chip.AdaptiveLIF: nn.AdaptiveLIF,
    chip.ResonateAndFire: nn.ResonateAndFire,
    chip.SigmaDelta: nn.SigmaDelta,
    chip.GradedLIF: nn.GradedLIF,
}


@dataclass(frozen=True, eq=False)
class FloatNeurons:
    """Neurons that can become `kind`. `constants` are named as in the float layer."""

    kind: type[ChipNeurons]
    constants: dict[str, np.ndarray]

    def mean(self, name: str) -> float:
        """A constant's mean over the channels, or 0 if these neurons lack it."""
        return float(np.mean(self.constants.get(name, 0)))

    def having(self, **constants: Any) -> "FloatNeurons":
        arrays = {name: np.array(value, np.float32, ndmin=1) for name, value in constants.items()}
        return replace(self, constants=self.constants | arrays)

    def as_part(self) -> Population | TracedPopulation:
        if self.kind is chip.LIF:
            current = self.constants["current_decay"]
            decay, threshold = self.constants["decay"], self.constants["threshold"]
            return Population(decay, current if current.any() else None, threshold)
        template = _built_in(self.kind, self.mean("levels"))
        arrays = {path: self.constants[path.removesuffix(".fixed")] for path in template.tensors}
        tensors = {
            path: StoredTensor("buffer", array.shape, tuple(array.tolist()))
            for path, array in arrays.items()
        }
        return TracedPopulation(replace(template, tensors=tensors))


def recognise(name: str, part: Population | TracedPopulation) -> FloatNeurons:
    """The kind and constants of a layer's neurons. A `Population` is taken to reset to zero."""
    if isinstance(part, Population):
        current = 0 if part.current_decay is None else part.current_decay
        leaky = FloatNeurons(chip.LIF, {})
        return leaky.having(decay=part.decay, current_decay=current, threshold=part.threshold)
    definition = part.definition
    # The limit of graded spikes is a number in the step, half a level above the highest.
    numbers = [float(node[1]) for node in definition.nodes if node[0] == "number"]
    levels = max(numbers, default=0) - 0.5
    for kind in _TRACED:
        built_in = _built_in(kind, levels)
        if _computes_the_same(definition, built_in):
            values = {
                path.removesuffix(".fixed"): _values(definition, path) for path in built_in.tensors
            }
            return FloatNeurons(kind, {}).having(**values, levels=min(levels, UNLIMITED_LEVELS))
    known = ", ".join(f"nn.{neuron.__name__}" for neuron in _TRACED.values())
    raise SpikingError(
        f"Lava has no process with the step of the layer {name!r}, a {definition.name}. Train it "
        f"with one of nn.LIF, nn.CubaLIF, {known}, and leave the step unchanged."
    )


def _built_in(kind: type[ChipNeurons], levels: float) -> Definition:
    return Definition.of(_TRACED[kind](**({"levels": levels} if kind is chip.GradedLIF else {})))


def _values(definition: Definition, path: str) -> Any:
    if ("tensor", path) in definition.nodes:
        return definition.tensors[path].values
    return expit(definition.tensors[path.replace(".fixed", ".logit")].values)


def _computes_the_same(first: Definition, second: Definition) -> bool:
    """Whether two steps differ at most in their gradients, and in which decays are learned."""
    expressions: dict[tuple[Any, ...], int] = {}

    def results(definition: Definition) -> list[int]:
        found: list[int] = []
        for node in definition.nodes:
            given = operands(node)[:1] if node[0] == "spike" else operands(node)
            key = (node[0], *(found[index] for index in given)) if given else node
            source = definition.nodes[given[0]] if given else node
            if node[0] == "sigmoid" and source[0] == "tensor":
                key = "tensor", str(source[1]).removesuffix(".logit") + ".fixed"
            number = expressions.setdefault(key, len(expressions))
            found.append(found[given[0]] if node[0] == "detach" else number)
        return [found[index] for index in definition.results]

    return results(first) == results(second)
