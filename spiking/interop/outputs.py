"""Reordering and dropping a network's outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from spiking.errors import SpikingError
from spiking.nn.network import Network
from spiking.nn.parts import Dense, Part, Population, Sum, TracedPopulation


def with_outputs_in_order(network: Network, groups: list[int], count: int) -> Network:
    """The network with only these of its `count` groups of outputs, in this order."""
    *_, (last, shape) = network.shapes().items()
    if len(shape) != 1 or shape[0] % count:
        raise SpikingError(
            f"The network gives steps of shape {shape}, but {count} classes need a flat "
            "output with the same number of values for each."
        )
    if groups == list(range(count)):
        return network
    order = np.arange(shape[0]).reshape(count, -1)[groups].ravel()
    inputs, moved, waiting = network.inputs(), dict[str, Part](), [last]
    while waiting:
        if (name := waiting.pop()) not in moved:
            moved[name] = _reordered(network.layers.get(name), order)
            waiting += () if isinstance(moved[name], Dense) else inputs[name]
    layers = network.layers | moved
    for name, part in layers.items():
        is_done = name in moved and not isinstance(part, Dense)
        if is_done or moved.keys().isdisjoint(inputs[name]):
            continue
        if len(groups) < count or not isinstance(part, Dense) or set(inputs[name]) - moved.keys():
            raise SpikingError(
                f"The network's outputs cannot be dropped or reordered, since they also feed its "
                f"layer {name!r}. Give clips of all its classes, with labels that sort in the "
                "order of its outputs."
            )
        layers[name] = replace(part, weight=part.weight[:, order].copy())
    return replace(network, layers=layers)


def _reordered(part: Part | None, order: np.ndarray) -> Part:
    if isinstance(part, TracedPopulation):
        tensors = dict(part.definition.tensors)
        for path, tensor in tensors.items():
            if ("tensor", path) in part.definition.nodes and len(tensor.values) > 1:
                shape = tuple(len(order) if size > 1 else 1 for size in tensor.shape)
                values = tuple(tensor.values[at] for at in order)
                tensors[path] = replace(tensor, shape=shape, values=values)
        return TracedPopulation(replace(part.definition, tensors=tensors))
    if not isinstance(part, Dense | Population | Sum):
        raise SpikingError("Only a network that ends in a dense layer can reorder or drop classes.")
    arrays = {k: v for k, v in vars(part).items() if isinstance(v, np.ndarray) and len(v) > 1}
    changes: dict[str, Any] = {key: values[order] for key, values in arrays.items()}
    return replace(part, **changes)
