"""Reading and changing the connections between a network's layers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from spiking.errors import SpikingError
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Dense, Part, Population

Inputs = dict[str, tuple[str, ...]]


def refusal(name: str, cause: str) -> SpikingError:
    return SpikingError(f"The layer {name!r} cannot be converted: {cause}.")


def consumers_of(inputs: Mapping[str, Sequence[str]]) -> defaultdict[str, list[str]]:
    """For each layer, those that take its output."""
    consumers = defaultdict(list)
    for name, sources in inputs.items():
        for source in sources:
            consumers[source].append(name)
    return consumers


def rewired(network: Network, layers: dict[str, Part], inputs: Inputs) -> Network:
    """The network with these layers, given the sources of every one."""
    chain = replace(network, layers=layers, sources={})
    others = {name: inputs[name] for name, usual in chain.inputs().items() if inputs[name] != usual}
    return replace(chain, sources=others)


def with_feedback(
    network: Network, library: str
) -> Iterator[tuple[str, Part, Convolution | Dense | None]]:
    """Each layer of a chain, with the weights through which its neurons feed back to themselves."""
    layers, inputs = network.layers, network.inputs()
    order = {name: at for at, name in enumerate(layers)}
    loops = {
        name: (source, weights)
        for name, part in layers.items()
        for source in inputs[name]
        if isinstance(part, Population) and inputs.get(source) == (name,)
        if order[source] < order[name]
        and isinstance(weights := layers[source], Convolution | Dense)
    }
    feedback = {source for source, _ in loops.values()}
    for name in layers:
        if len(inputs[name]) > 1 + (name in loops):
            raise refusal(
                name,
                f"it adds up the outputs of {list(inputs[name])}. {library} has no residual layer, "
                "and its loops are one layer of neurons with one of weights. Use to_nir",
            )
    for name, part in layers.items():
        if name not in feedback:
            yield name, part, loops[name][1] if name in loops else None
