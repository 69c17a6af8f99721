"""`IAF` neurons as plain data, and the sum pooling that goes with them in sinabs."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spiking.nn import IAF
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Dense, Flatten, Part, Pooling, TracedPopulation
from spiking.nn.stored import Definition
from spiking.nn.zoo import UNLIMITED_LEVELS


class IAFConstants(NamedTuple):
    threshold: np.ndarray
    lowest: np.ndarray
    levels: int

    @property
    def is_unlimited(self) -> bool:
        return self.levels >= UNLIMITED_LEVELS

    @property
    def is_usual(self) -> bool:
        """Whether sinabs makes just these neurons from NIR's `IF`."""
        return self.is_unlimited and bool(np.all(self.lowest == -self.threshold))


def as_iaf(threshold: Any, **limits: Any) -> TracedPopulation:
    return TracedPopulation(Definition.of(IAF(threshold, **limits)))


def iaf_constants(part: Part) -> IAFConstants | None:
    """None unless the part has the step of `IAF`."""
    if not isinstance(part, TracedPopulation):
        return None
    own, usual = part.definition, as_iaf(1.0).definition
    if (own.nodes, own.results) != (usual.nodes, usual.results):
        return None
    threshold, lowest, levels = (
        np.array(own.tensors[name].values, np.float32) for name in IAFConstants._fields
    )
    return IAFConstants(threshold, lowest, int(levels[0]))


def with_sum_pooling(network: Network) -> Network:
    """A chain whose averages are sums wherever the next weights can take the division."""
    layers, waiting = dict(network.layers), []
    for name, part in network.layers.items():
        if isinstance(part, Pooling):
            waiting.append((name, part))
        elif isinstance(part, Convolution | Dense):
            scale = np.float32(np.prod([one.scale for _, one in waiting]))
            layers |= {key: replace(one, scale=1.0) for key, one in waiting}
            layers[name] = replace(part, weight=part.weight * scale)
        if not isinstance(part, Pooling | Flatten):
            waiting = []
    return replace(network, layers=layers)
