"""Delays in NIR, which cannot put signals side by side but sums those that reach one node.

A `Delay` and the weights after it are a branch for each tap: a Delay node, then that tap's weights.
"""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spiking.interop.converting import refusal
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Delay, Dense, Flatten, Part, Pooling

Nodes = dict[str, Any]
Edges = list[tuple[str, str]]

_WEIGHTS = "Linear", "Affine", "Conv2d"


class Taps(NamedTuple):
    """The node that stands for the delays of several branches, in seconds."""

    delays: list[np.ndarray]


def with_delays_at_weights(network: Network) -> Network:
    """Move each delay past pooling and flattening, which do not mix its copies."""
    layers: dict[str, Part] = {}
    held: dict[str, Part] = {}
    for name, part in network.layers.items():
        if isinstance(part, Convolution | Dense):
            layers, held = layers | held, {}
        elif held and not isinstance(part, Flatten | Pooling):
            break
        (held if isinstance(part, Delay) else layers)[name] = part
    if held:
        raise refusal(next(iter(held)), "NIR takes a delay only before weights")
    return replace(network, layers=layers)


def branched(nir: Any, chain: Nodes, dt: float) -> tuple[Nodes, Edges]:
    """The graph of a chain of nodes, among which each of our `Delay` parts precedes weights."""
    nodes: Nodes = {}
    edges: Edges = []

    def add(name: str, node: Any, sources: list[str], tap: int | None = None) -> str:
        if tap is not None:
            name = f"{name}_tap{tap}"
            while name in chain:
                name += "_"
        nodes[name] = node
        edges.extend((source, name) for source in sources)
        return name

    ends: list[str] = []
    for name, node in (remaining := iter(chain.items())):
        if not isinstance(node, Delay):
            ends = [add(name, node, ends)]
            continue
        (weights_name, weights), starts, ends = next(remaining), ends, []
        for tap, weight in enumerate(np.split(weights.weight, len(node.steps), axis=1)):
            bias = {"bias": 0 * weights.bias} if tap and hasattr(weights, "bias") else {}
            share = replace(weights, weight=weight, **bias)
            late = nir.Delay(np.full(share.input_type["input"], node.steps[tap] * dt))
            ends.append(add(weights_name, share, [add(name, late, starts, tap)], tap))
    return nodes, edges


def unbranched(nodes: Nodes, edges: Edges) -> tuple[Nodes, Edges]:
    """Replace each set of delayed branches by `Taps` and one node with all their weights."""

    def after(name: str) -> list[str]:
        return [target for source, target in edges if source == name]

    def before(name: str) -> list[str]:
        return [source for source, target in edges if target == name]

    branches: dict[Any, dict[str, str]] = {}
    for name, node in nodes.items():
        if type(node).__name__ == "Delay" and len(following := after(name)) == 1:
            (end,) = following
            if type(nodes.get(end)).__name__ in _WEIGHTS and before(end) == [name]:
                key = frozenset(before(name)), frozenset(after(end)), _geometry(nodes[end])
                branches.setdefault(key, {})[name] = end

    renamed: dict[str, str] = {}
    nodes, targets = dict(nodes), [target for _, target in edges]
    for found in branches.values():
        # A file keeps the order of the edges, but not that of the nodes.
        delays = sorted(found, key=lambda name: targets.index(found[name]))
        weights = [found[name] for name in delays]
        taps = Taps([nodes.pop(name).delay for name in delays])
        for names, node in ((delays, taps), (weights, _joined(list(map(nodes.pop, weights))))):
            short = names[0].removesuffix("_tap0")
            name = names[0] if short in nodes else short
            nodes[name] = node
            renamed |= dict.fromkeys(names, name)
    return nodes, [(renamed.get(one, one), renamed.get(other, other)) for one, other in edges]


def delay_part(name: str, node: Any, dt: float) -> Delay:
    """A Delay node or `Taps` in steps of `dt`."""
    steps = []
    for seconds in node.delays if isinstance(node, Taps) else [node.delay]:
        exact = np.ravel(seconds) / dt
        if not (0 <= exact[0] < np.inf and np.allclose(exact, round(exact[0]), 1e-6, 1e-6)):
            raise refusal(name, f"its delays must all be one whole number of steps of dt = {dt:g}")
        steps.append(round(exact[0]))
    return Delay(tuple(steps))


def _geometry(node: Any) -> tuple[Any, ...]:
    """What branches must share for their weights to be joined."""
    settings = (getattr(node, key, 1) for key in ("stride", "padding", "dilation", "groups"))
    is_grouped = getattr(node, "groups", 1) != 1
    return node.weight.shape, *(tuple(np.ravel(one)) for one in settings), is_grouped and id(node)


def _joined(shares: list[Any]) -> Any:
    whole = copy(shares[0])
    whole.weight = np.concatenate([share.weight for share in shares], axis=1)
    whole.bias = sum(getattr(share, "bias", 0) for share in shares)
    return whole
