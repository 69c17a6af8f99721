"""Branches and loops in NIR, where a node sums all that reaches it and a loop takes one step."""

from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from spiking.interop.nir_delays import Edges, Nodes, unbranched
from spiking.interop.wiring import consumers_of, refusal
from spiking.nn.assembly import INPUT
from spiking.nn.network import Network, unused
from spiking.nn.parts import Dense, Sum

Sources = dict[str, list[str]]


class Loop(NamedTuple):
    """The output of `end` returns to `entry`, and last passes through `feedback`."""

    entry: str
    end: str
    feedback: str


class OrderedGraph(NamedTuple):
    """Nodes from the Input to the Output, each after its one or two `sources` within a step."""

    nodes: Nodes
    sources: Sources
    loops: list[Loop]


def without_feedback_biases(network: Network) -> Network:
    """Move each into its loop's input weights, since other importers give no feedback at step 0."""
    layers, inputs = dict(network.layers), network.inputs()
    consumers, order = consumers_of(inputs), list(layers)
    for entry, (first, *others) in inputs.items():
        for last in others:
            drive, feedback = layers.get(first), layers.get(last)
            if not (isinstance(drive, Dense) and isinstance(feedback, Dense)):
                continue
            is_loop = inputs[last][0] in order[order.index(entry) :]
            is_own = consumers[first] == consumers[last] == [entry]
            if is_loop and is_own and feedback.bias is not None:
                bias = feedback.bias if drive.bias is None else drive.bias + feedback.bias
                layers |= {first: replace(drive, bias=bias), last: replace(feedback, bias=None)}
    return replace(network, layers=layers)


def connected(nir: Any, network: Network, layers: Nodes) -> tuple[Nodes, Edges]:
    """The graph of `layers`, which has a node for each of the network's layers but a `Sum`."""
    first, last = (unused(name, network.layers) for name in ("input", "output"))
    inputs = network.inputs() | {last: (next(reversed(network.layers)),)}
    shapes = network.shapes() | {first: network.input_shape}
    nodes = {first: nir.Input(np.array(shapes[first])), **layers}
    edges: Edges = []

    @cache
    def terms(name: str) -> list[str]:
        """The nodes whose outputs add up to the input of a layer."""
        found: list[str] = []
        for source in inputs[name]:
            is_sum = isinstance(network.layers.get(source), Sum)
            for term in terms(source) if is_sum else [first if source == INPUT else source]:
                if term in found:  # NIR has no second edge between two nodes
                    copy = unused(f"{term}_again", nodes.keys() | inputs.keys())
                    nodes[copy], shapes[copy] = nir.Scale(np.ones(shapes[term])), shapes[term]
                    edges.append((term, copy))
                found.append(copy if term in found else term)
        return found

    joins = [(term, name) for name in (*layers, last) for term in terms(name)]
    nodes[last] = nir.Output(np.array(shapes[inputs[last][0]]))
    return nodes, joins + edges


def ordered(graph: Any) -> OrderedGraph:
    """A graph with its inner graphs unpacked, its loops found and its sums made into pairs."""
    nodes, edges, first, last = _unpacked(graph, "")
    order, returning = _search(first, edges)
    for name in nodes.keys() - set(order):
        raise refusal(name, "no path leads to it from the graph's Input")
    sources: Sources = {name: [] for name in order}
    for source, target in edges:
        if (source, target) not in returning:
            sources[target].append(source)
    sources = _in_pairs(sources)
    forward = _ancestors(sources, last)
    loops, used = [], set(forward)
    for feedback, entry in returning:
        end = feedback
        while end not in forward and len(sources[end]) == 1:
            used.add(end)
            (end,) = sources[end]
        loops.append(Loop(entry, end, feedback))
    for name in sources:
        if name not in used:
            raise refusal(name, "it neither leads to the Output nor is in a loop's one way back")
    sources[last] = sources.pop(last)
    return OrderedGraph({name: nodes.get(name, Sum()) for name in sources}, sources, loops)


def _unpacked(graph: Any, prefix: str) -> tuple[Nodes, Edges, str, str]:
    """The nodes and edges, those of inner graphs too, and the names of the Input and Output."""
    for name in {name for edge in graph.edges for name in edge} - graph.nodes.keys():
        raise refusal(prefix + name, "an edge names it, but the graph has no such node")
    for kind, names in (("Input", graph.inputs), ("Output", graph.outputs)):
        if len(names) != 1:
            name = max(names, default=kind.lower())
            raise refusal(prefix + name, f"a graph must have one {kind}, not {len(names)}")
    own, own_edges = unbranched(graph.nodes, list(dict.fromkeys(map(tuple, graph.edges))))
    nodes: Nodes = {}
    edges: Edges = []
    entries, exits = {}, {}
    for name, node in own.items():
        inner = {prefix + name: node}
        entries[name] = exits[name] = prefix + name
        if hasattr(node, "edges"):
            inner, inner_edges, entries[name], exits[name] = _unpacked(node, f"{prefix}{name}.")
            edges += inner_edges
        for repeated in inner.keys() & nodes.keys():
            raise refusal(repeated, "a node of an inner graph has the same name. Rename one")
        nodes |= inner
    edges += [(exits[source], entries[target]) for source, target in dict.fromkeys(own_edges)]
    return nodes, edges, prefix + min(graph.inputs), prefix + min(graph.outputs)


def _search(first: str, edges: Edges) -> tuple[list[str], Edges]:
    """A depth-first search: the nodes in topological order, and the edges that close loops."""
    following: Sources = {}
    for source, target in edges:
        following.setdefault(source, []).append(target)
    path, finished, returning = [first], dict[str, None](), []
    while path:
        if not following.get(path[-1]):
            finished[path.pop()] = None
        elif (target := following[path[-1]].pop()) in path:
            returning.append((path[-1], target))
        elif target not in finished:
            path.append(target)
    return list(reversed(finished)), returning


def _ancestors(sources: Sources, name: str) -> set[str]:
    found = {name}
    for one in reversed(sources):
        if one in found:
            found.update(sources[one])
    return found


def _in_pairs(sources: Sources) -> Sources:
    """Add a node for each sum of two that is taken more than once, or is part of a longer sum."""
    while True:
        counts = Counter(pair for own in sources.values() for pair in combinations(sorted(own), 2))
        consumers = consumers_of(sources)
        takers = {
            pair: [name for name in consumers[pair[0]] if pair[1] in sources[name]]
            for pair in counts
        }
        pairs = [pair for pair in counts if counts[pair] > 1 or len(sources[takers[pair][0]]) > 2]
        if not pairs:
            return sources
        # The innermost sum is the most shared one, and then that whose branches parted last.
        ancestors = {name: _ancestors(sources, name) for name in set().union(*pairs)}
        ranks = {
            pair: (counts[pair], len(ancestors[pair[0]] & ancestors[pair[1]])) for pair in pairs
        }
        pair = max(pairs, key=ranks.__getitem__)
        total, before, sources = unused(f"{takers[pair][0]}_input", sources), sources, {}
        for name, own in before.items():
            if is_taker := name in takers[pair]:
                sources.setdefault(total, [one for one in own if one in pair])
            sources[name] = [total, *(one for one in own if one not in pair)] if is_taker else own
