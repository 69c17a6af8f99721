"""A Network's graph as the chip takes it: a chain, in which neurons may feed back to themselves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spiking.errors import SpikingError
from spiking.nn.assembly import INPUT
from spiking.nn.network import Network, unused
from spiking.nn.parts import Dense, MaxPooling, Part, Pooling, Population, Sum, TracedPopulation

Neurons = Population | TracedPopulation


class Chain(NamedTuple):
    """Layers in order. `feedback` has the recurrent synapses, by the name of their neurons."""

    layers: dict[str, Part]
    feedback: dict[str, Dense]

    @classmethod
    def of(cls, network: Network) -> "Chain":
        """Raises `SpikingError` for any other branch or loop."""
        inputs, layers, feedback = network.inputs(), dict(network.layers), {}
        for name, part in list(layers.items())[:-1]:
            target, *others = inputs[name] or (INPUT,)
            is_loop = not others and inputs.get(target, ()).count(name) == 1
            if is_loop and isinstance(part, Dense) and isinstance(layers.get(target), Neurons):
                feedback[target] = part
                inputs[target] = tuple(one for one in inputs[target] if one != name)
                del layers[name]
        previous = dict(zip(layers, [INPUT, *layers], strict=False))
        if stray := [name for name in layers if inputs[name] != (previous[name],)]:
            name = max(stray, key=lambda name: len(inputs[name]))
            raise SpikingError(
                f"The layer {name!r} is part of a residual branch, or of a loop other than one "
                "Linear layer around one layer of neurons. Only those loops can be deployed to "
                "a chip, so train the network without it."
            )
        return cls(_with_pooling_neurons(layers), feedback)

    def network(self, like: Network) -> Network:
        """These layers, with the input and the classes of `like`."""
        layers: dict[str, Part] = {}
        sources: dict[str, tuple[str, ...]] = {}
        for name, part in self.layers.items():
            if name in self.feedback:
                loop = unused(f"{name}_feedback", self.layers)
                sources |= {loop: (name,), name: (next(reversed(layers), INPUT), loop)}
                layers[loop] = self.feedback[name]
            layers[name] = part
        return replace(like, layers=layers, sources=sources)


def _with_pooling_neurons(given: dict[str, Part]) -> dict[str, Part]:
    """Replace max pooling of binary spikes by sum pooling and a memoryless neuron: a logical OR."""
    layers: dict[str, Part] = {}
    for name, part in given.items():
        if isinstance(part, MaxPooling) and _ends_in_binary_spikes(layers):
            layers[name] = Pooling(part.side, 1.0)
            name = unused(f"{name}_any", given)
            part = Population(np.zeros(1), threshold=np.full(1, 0.5))
        if not isinstance(part, Sum):
            layers[name] = part
    return layers


def _ends_in_binary_spikes(layers: dict[str, Part]) -> bool:
    last = next(reversed(layers.values()), None)
    if isinstance(last, TracedPopulation):
        return last.definition.nodes[last.definition.results[0]][0] == "spike"
    return isinstance(last, Population)
