"""Networks to and from NIR, which has continuous time. A step is one forward Euler step of `dt`."""

import math
import os
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import msgspec
import numpy as np
from scipy.linalg import block_diag

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError, import_optional
from spiking.interop.converting import Converter, for_gains, leak_of, over_pixels, refusal
from spiking.interop.nir_delays import branched, delay_part, unbranched, with_delays_at_weights
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Delay, Dense, Flatten, Part, Pooling, Population
from spiking.utils.files import PathLike, replacing
from spiking.utils.hashing import to_json

# snnTorch's importer knows no other time step, and it is SpikingJelly's default.
USUAL_DT = 1e-4
# The fields of a Network that the metadata holds as JSON, with their types.
_CARRIED = {"encoder": CountEncoder, "classes": tuple}
# Neurons whose strongest synapse gives less than this fraction of their threshold barely fire.
_NEGLIGIBLE_DRIVE = 0.01


def to_nir(network: Network, dt: float = USUAL_DT) -> Any:
    """A `nir.NIRGraph` that gives the network's spikes when it is stepped by `dt` seconds."""
    nir = import_optional("nir", "nir")
    _check_dt(dt)
    network = for_gains(network, lambda one: leak_of(one.decay) if _has_gain_in_weights(one) else 1)
    network = with_delays_at_weights(network)
    shapes = [network.input_shape, *network.shapes().values()]
    nodes = {
        name: part if isinstance(part, Delay) else _node(nir, name, part, shape, dt)
        for (name, part), shape in zip(network.layers.items(), shapes, strict=False)
    }
    first, last = (_unused(name, nodes) for name in ("input", "output"))
    nodes = {first: nir.Input(np.array(shapes[0])), **nodes, last: nir.Output(np.array(shapes[-1]))}
    metadata: dict[str, Any] = {"dt": dt, "step_us": network.step_us, "steps": network.steps}
    for key in _CARRIED:
        if (value := getattr(network, key)) is not None:
            metadata[key] = msgspec.json.encode(value, enc_hook=to_json).decode()
    return nir.NIRGraph(*branched(nir, nodes, dt), metadata)


def write_nir(path: PathLike, network: Network, dt: float = USUAL_DT) -> None:
    """Write `to_nir(network, dt)` as a NIR file."""
    # In memory first, since the HDF5 library crashes after a write to a full disk.
    import_optional("nir", "nir").write(content := BytesIO(), to_nir(network, dt))
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def from_nir(
    source: Any, *, dt: float | None = None, step_us: int | None = None, steps: int | None = None
) -> Network:
    """A chain of NIR nodes, from a graph or a file's path.

    `dt` is the step in the graph's own seconds, and `step_us` the events that one step takes in.
    NIR has no place for these or for `steps`, so they are needed unless `to_nir` made the graph.
    """
    graph, title = source, "This NIR graph"
    if isinstance(source, str | os.PathLike):
        graph, title = _read(source), str(source)
    if not hasattr(graph, "edges"):
        raise SpikingError(f"from_nir takes a NIRGraph or a path, not a {type(graph).__name__}.")
    given = {"dt": dt, "step_us": step_us, "steps": steps}
    timing = graph.metadata | {key: value for key, value in given.items() if value is not None}
    if missing := [key for key in given if key not in timing]:
        raise SpikingError(
            f"{title} does not say how it is stepped. Give {', '.join(missing)}. "
            f"snnTorch and SpikingJelly write their graphs for dt={USUAL_DT}, and sinabs for dt=1."
        )
    _check_dt(timing["dt"])
    (_, entry), *chain = _chain(graph, "")
    shape = tuple(entry.input_type["input"])
    has_batch = len(shape) in (2, 4) and shape[0] == 1
    converter = Converter(shape[has_batch:])
    for name, node in chain:
        _add_node(converter, name, node, timing["dt"])
    step_us, steps = (np.asarray(timing[key]).item() for key in ("step_us", "steps"))
    return converter.network(step_us, steps, *(_carried(key, graph, title) for key in _CARRIED))


def _carried(key: str, graph: Any, title: str) -> Any:
    if key not in graph.metadata:
        return None
    try:
        return msgspec.json.decode(graph.metadata[key], type=_CARRIED[key])
    except (msgspec.DecodeError, TypeError) as error:
        raise SpikingError(f"The {key} in {title}'s metadata cannot be read: {error}.") from error


def _check_dt(dt: float) -> None:
    if not 0 < dt < math.inf:
        raise SpikingError(f"dt is a time step in seconds, above zero, not {dt}.")


def _unused(name: str, nodes: dict[str, Any]) -> str:
    return _unused(f"{name}_", nodes) if name in nodes else name


def _kind(part: Population) -> str:
    """The name of the NIR node for these neurons."""
    kind = "I" if (part.decay == 1).all() else "LI"
    if part.current_decay is not None:
        kind = "CubaLI"
    return kind if part.threshold is None else f"{kind}F"


def _has_gain_in_weights(part: Population) -> bool:
    """Norse reads every LIF as having r = 1, which snnTorch reads rightly only with one decay."""
    return _kind(part) == "LIF" and len(np.unique(part.decay)) == 1


def _node(nir: Any, name: str, part: Part, shape: tuple[int, ...], dt: float) -> Any:
    """The node for a part that takes steps of `shape`."""
    match part:
        case Flatten():
            return nir.Flatten(np.array(shape), start_dim=0)
        case Dense(weight, bias):
            return nir.Linear(weight) if bias is None else nir.Affine(weight, bias)
        case Convolution(weight, bias, stride, padding, dilation, groups):
            outputs, _, height, width = weight.shape
            if height != width:
                raise refusal(
                    name, "the nir package mistakes the size of a kernel that is not square"
                )
            # The nir package also mistakes a grouped convolution's input, so it is written in full.
            whole = block_diag(*weight.reshape(groups, outputs // groups, -1))
            whole = whole.reshape(outputs, -1, height, width)
            bias = np.zeros(outputs, np.float32) if bias is None else bias
            return nir.Conv2d(shape[1:], whole, stride, padding, dilation, 1, bias)
        case Pooling(side, scale) if round(1 / scale) in (1, side**2):
            kind = nir.SumPool2d if scale == 1 else nir.AvgPool2d
            return kind(np.full(2, side), np.full(2, side), np.zeros(2, int))
        case Population(reset_drop=None):
            constants = _constants(part, dt)
            full = {key: np.full(shape, over_pixels(constants[key], shape)) for key in constants}
            return getattr(nir, _kind(part))(**full)
        case Population():
            raise refusal(name, "NIR has no subtractive reset")
    raise refusal(name, "NIR pools only by sum and by mean")


def _constants(part: Population, dt: float) -> dict[str, Any]:
    kind, leak = _kind(part), leak_of(part.decay)
    constants: dict[str, Any] = {} if part.threshold is None else {"v_threshold": part.threshold}
    if kind in ("I", "IF"):
        return constants | {"r": 1 / dt}
    constants |= {"r": 1.0 if _has_gain_in_weights(part) else 1 / leak, "v_leak": 0.0}
    if part.current_decay is None:
        return constants | {"tau": dt / leak}
    current_leak = leak_of(part.current_decay)
    return constants | {
        "tau_mem": dt / leak,
        "tau_syn": dt / current_leak,
        "w_in": 1 / current_leak,
    }


def _read(path: PathLike) -> Any:
    nir = import_optional("nir", "nir")
    try:
        # Its type check refuses graphs that peers really write, such as those with one tau a layer.
        return nir.read(path, type_check=False)
    except FileNotFoundError as error:
        raise SpikingError(f"{path} does not exist. Check the NIR file's path.") from error
    except (OSError, KeyError, TypeError, ValueError, AssertionError) as error:
        raise SpikingError(f"{path} is not a whole NIR file. Export it again.") from error


def _chain(graph: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Every node in order from the Input, those of inner graphs too."""
    nodes, edges = unbranched(graph.nodes, list(dict.fromkeys(map(tuple, graph.edges))))
    following: dict[str, str] = {}
    for source, target in dict.fromkeys(edges):
        if source in following or target in following.values():
            fork = source if source in following else target
            raise refusal(prefix + fork, "the graph branches or loops there, and must be a chain")
        following[source] = target
    order = list(graph.inputs)[:1]
    while order and order[-1] in following and len(order) <= len(nodes):
        order.append(following[order[-1]])
    if not order or sorted(order) != sorted(nodes):
        stray = min(set(order) ^ set(nodes), default="input")
        raise refusal(prefix + stray, "the graph must be one chain of nodes from its Input")
    for name in order:
        if hasattr(node := nodes[name], "edges"):
            yield from _chain(node, f"{prefix}{name}_")
        else:
            yield prefix + name, node


def _add_node(converter: Converter, name: str, node: Any, dt: float) -> None:
    match kind := type(node).__name__:
        case "Input" | "Output":
            pass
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
            gain = converter.by_channel(name, node.scale)
            if gain.min() <= 0 or not converter.scale_output(gain):
                raise refusal(name, "a Scale must be above zero and follow weights")
        case "I" | "IF" | "LI" | "LIF" | "CubaLI" | "CubaLIF":
            _add_neurons(converter, name, vars(node), dt)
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
    if 0 < gain * strongest < _NEGLIGIBLE_DRIVE:
        raise refusal(
            name,
            f"with dt={dt:g} almost no input reaches it. Its constants count time in steps, as "
            "those of sinabs do, so give dt=1",
        )


def _add_neurons(converter: Converter, name: str, given: dict[str, Any], dt: float) -> None:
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
    converter.add_neurons(name, decay, current_decay, threshold, gain=gain)
