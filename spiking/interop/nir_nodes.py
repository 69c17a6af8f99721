"""The nodes of a NIR graph as our layers."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from spiking.interop.converting import Converter
from spiking.interop.holding import holding
from spiking.interop.iaf import as_iaf
from spiking.interop.nir_delays import delay_part
from spiking.interop.nir_graphs import OrderedGraph
from spiking.interop.wiring import refusal
from spiking.nn.assembly import INPUT
from spiking.nn.parts import Convolution, Dense, Flatten, Part, Pooling, Population, Sum

Reset = Literal["zero", "subtract", "subtract-snntorch", "sinabs"]
_VARIANTS: dict[str, Callable[[Population], Part]] = {
    "subtract-snntorch": holding,
    "sinabs": lambda part: as_iaf(part.threshold),
}

# Neurons whose strongest synapse gives less than this fraction of their threshold barely fire.
_NEGLIGIBLE_DRIVE = 0.01


def converted(graph: OrderedGraph, dt: float, reset: Reset) -> Converter:
    (first, entry), *others = graph.nodes.items()
    shape = tuple(entry.input_type["input"])
    has_batch = len(shape) in (2, 4) and shape[0] == 1
    converter, layers = Converter(shape[has_batch:]), {first: INPUT}
    entries = {loop.entry for loop in graph.loops}
    if first in entries:
        raise refusal(first, "no edge may lead to the graph's Input")
    for name, node in others:
        sources = tuple(layers[source] for source in graph.sources[name])
        converter.tip = sources[0]
        if type(node).__name__ not in ("Input", "Output", "Sum"):
            _add_node(converter, name, node, dt, reset)
        elif len(sources) > 1 or name in entries:
            converter.add(name, Sum())
        if len(sources) > 1:
            converter.sources[converter.tip] = sources
        layers[name] = converter.tip
    for loop in graph.loops:
        converter.close_loop(*(layers[name] for name in loop))
    return converter


def _add_node(converter: Converter, name: str, node: Any, dt: float, reset: Reset) -> None:
    match kind := type(node).__name__:
        case "Linear" | "Affine":
            converter.add(name, Dense(*_weight_and_bias(node)))
        case "Conv2d":
            converter.add(name, _convolution(name, node))
        case "Flatten" if node.start_dim <= 1 and node.end_dim in (-1, len(converter.shape) - 1):
            converter.add(name, Flatten())
        case "SumPool2d" | "AvgPool2d":
            side, *others = {*_pair(node.kernel_size), *_pair(node.stride)}
            if others or np.any(node.padding):
                raise refusal(name, "pooling must be over whole square blocks, with no padding")
            converter.add(name, Pooling(side, 1.0 if kind == "SumPool2d" else side**-2))
        case "Delay" | "Taps":
            converter.add(name, delay_part(name, node, dt))
        case "Scale":
            converter.add_scale(name, converter.by_channel(name, node.scale))
        case "I" | "IF" | "LI" | "LIF" | "CubaLI" | "CubaLIF":
            _add_neurons(converter, name, vars(node), dt, reset)
        case _:
            raise refusal(name, f"we have no layer that does what this {kind} does")


def _pair(value: Any) -> tuple[int, int]:
    vertical, horizontal = np.broadcast_to(value, 2).tolist()
    return int(vertical), int(horizontal)


def _weight_and_bias(node: Any) -> tuple[np.ndarray, np.ndarray | None]:
    bias = np.asarray(getattr(node, "bias", 0)).astype(np.float32)
    return np.asarray(node.weight).astype(np.float32), bias if bias.any() else None


def _convolution(name: str, node: Any) -> Convolution:
    weight, bias = _weight_and_bias(node)
    padding = node.padding
    if isinstance(padding, str):
        both_sides = (padding == "same") * np.multiply(
            node.dilation, np.array(weight.shape[2:]) - 1
        )
        if (both_sides % 2).any():
            raise refusal(name, "its padding differs between opposite sides")
        padding = both_sides // 2
    geometry = _pair(node.stride), _pair(padding), _pair(node.dilation)
    return Convolution(weight, bias, *geometry, int(node.groups))


def _check_is_driven(converter: Converter, name: str, gain: float, dt: float) -> None:
    """Refuse neurons that `dt` silences. `gain` is in thresholds for a weight of 1."""
    synapses = [part for part in converter.parts.values() if isinstance(part, Convolution | Dense)]
    strongest = np.abs(synapses[-1].weight).max() if synapses else 1
    if isinstance(converter.parts.get(converter.tip), Sum):
        strongest *= np.max(converter.gains.get(converter.tip, 1))
    if 0 < gain * strongest < _NEGLIGIBLE_DRIVE:
        raise refusal(
            name,
            f"with dt={dt:g} almost no input reaches it. Its constants count time in steps, as "
            "those of sinabs do, so give dt=1",
        )


def _add_neurons(
    converter: Converter, name: str, given: dict[str, Any], dt: float, reset: Reset
) -> None:
    def constant(key: str) -> np.ndarray:
        return converter.by_channel(name, given.get(key, 0.0))

    decay, current_decay, threshold, gain = np.ones(1), None, None, dt * constant("r")
    if "v_leak" in given:
        leak = dt / constant("tau" if "tau" in given else "tau_mem")
        decay, gain = converter.decay_from(name, leak, dt), leak * constant("r")
    if "tau_syn" in given:
        current_leak = dt / constant("tau_syn")
        current_decay = converter.decay_from(name, current_leak, dt)
        gain = gain * current_leak * constant("w_in")
    rest = constant("v_leak")
    if "v_threshold" in given:
        converter.check_resets_to_rest(name, constant("v_reset"), rest)
        threshold = constant("v_threshold") - rest
        taus = [constant(key).min() for key in ("tau", "tau_mem", "tau_syn") if key in given]
        could_be_in_steps = min(taus) >= 1 if taus else constant("r").max() <= 1
        if dt < 1 and could_be_in_steps:
            _check_is_driven(converter, name, np.max(gain) / threshold.min(), dt)
    elif rest.any():
        raise refusal(name, "a readout must have a v_leak of zero")
    drop = threshold if reset == "subtract" else None
    if reset == "sinabs" and ("v_leak" in given or threshold is None):
        raise refusal(name, "reset='sinabs' is for IF nodes alone")
    becomes = None if threshold is None else _VARIANTS.get(reset)
    converter.add_neurons(name, decay, current_decay, threshold, drop, gain=gain, becomes=becomes)
