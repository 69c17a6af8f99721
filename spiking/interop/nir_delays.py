"""Delays in NIR, which cannot put signals side by side but sums those that reach one node.

A `Delay` and the weights after it are a branch for each tap: a Delay node, then that tap's weights.
"""

from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from spiking.interop.wiring import consumers_of, refusal, rewired
from spiking.nn.network import Network, unused
from spiking.nn.parts import Convolution, Delay, Dense, Flatten, Pooling

Nodes = dict[str, Any]
Edges = list[tuple[str, str]]

_WEIGHTS = "Linear", "Affine", "Conv2d"
_AFTER_DELAY = Convolution, Dense, Flatten, Pooling


class Taps(NamedTuple):
    """The node that stands for the delays of several branches, in seconds."""

    delays: list[np.ndarray]


def with_delays_at_weights(network: Network) -> Network:
    """Move each delay past pooling and flattening, which do not mix its copies."""
    layers, inputs, order = network.layers, network.inputs(), list(network.layers)
    for name in (name for name, part in layers.items() if isinstance(part, Delay)):
        while True:
            after, *others = consumers_of(inputs)[name] or [name]
            if others or inputs[after] != (name,) or not isinstance(layers[after], _AFTER_DELAY):
                raise refusal(
                    name, "NIR takes a delay only before weights that have no other input"
                )
            if isinstance(layers[after], Convolution | Dense):
                break
            swapped = {name: after, after: name}
            order = [swapped.get(one, one) for one in order]
            inputs = {
                swapped.get(one, one): tuple(swapped.get(source, source) for source in sources)
                for one, sources in inputs.items()
            }
    return rewired(network, {name: layers[name] for name in order}, inputs)


def branched(nir: Any, whole: Nodes, edges: Edges, dt: float) -> tuple[Nodes, Edges]:
    """Give each tap of our `Delay` parts, which all precede weights, a branch of its own."""
    nodes, copies = dict(whole), dict[str, list[str]]()
    inner = [(name, after) for name, after in edges if isinstance(whole[name], Delay)]
    for pair in inner:
        delay, weights = map(nodes.pop, pair)
        for tap, weight in enumerate(np.split(weights.weight, len(delay.steps), axis=1)):
            bias = {"bias": 0 * weights.bias} if tap and hasattr(weights, "bias") else {}
            share = replace(weights, weight=weight, **bias)
            late = nir.Delay(np.full(share.input_type["input"], delay.steps[tap] * dt))
            for name, node in zip(pair, (late, share), strict=True):
                copies.setdefault(name, []).append(unused(f"{name}_tap{tap}", whole))
                nodes[copies[name][-1]] = node
    result: Edges = []
    for edge in edges:
        sources, targets = (copies.get(name, [name]) for name in edge)
        result += zip(sources, targets, strict=True) if edge in inner else product(sources, targets)
    return nodes, result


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
