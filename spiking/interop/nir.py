"""Networks to and from NIR, which has continuous time. A step is one forward Euler step of `dt`."""

import math
import os
import warnings
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, get_args

import h5py
import msgspec
import numpy as np
from scipy.linalg import block_diag

from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError, import_optional, unknown
from spiking.interop.converting import checked, exportable, for_gains, leak_of, over_pixels
from spiking.interop.iaf import iaf_constants, with_sum_pooling
from spiking.interop.nir_delays import branched, with_delays_at_weights
from spiking.interop.nir_graphs import connected, ordered, without_feedback_biases
from spiking.interop.nir_nodes import Reset, converted
from spiking.interop.wiring import refusal
from spiking.nn.assembly import INPUT
from spiking.nn.network import Network
from spiking.nn.parts import (
    Convolution,
    Delay,
    Dense,
    Flatten,
    Part,
    Pooling,
    Population,
    Sum,
    TracedPopulation,
)
from spiking.utils.files import PathLike, replacing
from spiking.utils.hashing import to_json

# snnTorch's importer knows no other time step, and it is SpikingJelly's default.
USUAL_DT = 1e-4
# The fields of a Network that the metadata holds as JSON, with their types.
_CARRIED = {"encoder": CountEncoder, "classes": tuple, "readout_peak": float}


def to_nir(network: Network, dt: float = USUAL_DT) -> Any:
    """A `nir.NIRGraph` that gives the network's spikes when it is stepped by `dt` seconds.

    A chain of `IAF` neurons is written as sinabs reads it, with a `dt` of 1.
    """
    nir = import_optional("nir", "nir")
    _check_dt(dt)
    if for_sinabs := _is_for_sinabs(network):
        network, dt = _as_sinabs_reads(network), 1.0
    network = exportable(network, "NIR")
    network = for_gains(network, lambda one: leak_of(one.decay) if _has_gain_in_weights(one) else 1)
    network = with_delays_at_weights(without_feedback_biases(network))
    shapes, nodes = network.shapes() | {INPUT: network.input_shape}, {}
    for name, (source, *_) in network.inputs().items():
        if not isinstance(part := network.layers[name], Sum):
            is_delay = isinstance(part, Delay)
            nodes[name] = part if is_delay else _node(nir, name, part, shapes[source], dt)
    metadata: dict[str, Any] = {"dt": dt, "step_us": network.step_us, "steps": network.steps}
    if for_sinabs:
        metadata["reset"] = "sinabs"
    for key in _CARRIED:
        if (value := getattr(network, key)) is not None:
            metadata[key] = msgspec.json.encode(value, enc_hook=to_json).decode()
    return nir.NIRGraph(*branched(nir, *connected(nir, network, nodes), dt), metadata)


def write_nir(path: PathLike, network: Network, dt: float = USUAL_DT) -> None:
    """Write `to_nir(network, dt)` as a NIR file."""
    # In memory first, since the HDF5 library crashes after a write to a full disk.
    import_optional("nir", "nir").write(content := BytesIO(), to_nir(network, dt))
    if _is_for_sinabs(network):  # sinabs pins nir 1.0.4, which refuses this later field
        with h5py.File(content, "r+") as file:
            for node in file["node/nodes"].values():
                node.pop("v_reset", None)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def from_nir(
    source: Any,
    *,
    dt: float | None = None,
    step_us: int | None = None,
    steps: int | None = None,
    reset: Reset | None = None,
) -> Network:
    """Read a NIR graph, which may have branches and loops. A loop takes one step.

    Parameters
    ----------
    source : nir.NIRGraph or path
    dt : float, optional
        The step in the graph's own seconds.
    step_us : int, optional
        The time whose events make one step, in microseconds.
    steps : int, optional
        The neurons return to rest after this many steps. NIR has no place for this, `dt` or
        `step_us`, so they are needed unless `to_nir` made the graph.
    reset : {"zero", "subtract", "subtract-snntorch", "sinabs"}, optional
        By default a spike resets the voltage, which is all that NIR can state. "subtract" takes the
        threshold from it, and "subtract-snntorch" does so as snnTorch with `reset_delay=False`.
        "sinabs" makes each `IF` node an `IAF`, as sinabs does.

    Returns
    -------
    Network

    Examples
    --------
    >>> network = from_nir("braille_noDelay_bias_zero.nir", dt=1e-4, step_us=5000, steps=256)
    """
    if reset not in (None, *get_args(Reset)):
        raise unknown("reset", reset, get_args(Reset))
    graph, title = source, "This NIR graph"
    if isinstance(source, str | os.PathLike):
        graph, title = _read(source), str(source)
        if reset is None and "subtract" in Path(source).name.lower():
            warnings.warn(
                f"The name of {title} suggests a subtractive reset, which NIR cannot state. It is "
                "read with a reset to zero. Give reset='subtract-snntorch', 'subtract' or 'zero'.",
                stacklevel=2,
            )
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
    converter = converted(ordered(graph), timing["dt"], reset or timing.get("reset", "zero"))
    step_us, steps = (np.asarray(timing[key]).item() for key in ("step_us", "steps"))
    return converter.network(step_us, steps, *(_carried(key, graph, title) for key in _CARRIED))


def _carried(key: str, graph: Any, title: str) -> Any:
    if key not in graph.metadata:
        return None
    try:
        return msgspec.json.decode(graph.metadata[key], type=_CARRIED[key])
    except (msgspec.DecodeError, TypeError) as error:
        raise SpikingError(f"The {key} in {title}'s metadata cannot be read: {error}.") from error


def _is_for_sinabs(network: Network) -> bool:
    layers = checked(network).layers.values()
    found = [iaf_constants(one) for one in layers if isinstance(one, Population | TracedPopulation)]
    return network.is_chain and bool(found) and all(one and one.is_usual for one in found)


def _as_sinabs_reads(network: Network) -> Network:
    """It takes an `IF` node for an `IAF`, and knows neither `Linear` nor `AvgPool2d`."""
    layers = with_sum_pooling(network).layers
    for name, part in layers.items():
        if iaf := iaf_constants(part):
            layers[name] = Population(np.ones(1), threshold=iaf.threshold)
        elif isinstance(part, Dense) and part.bias is None:
            layers[name] = replace(part, bias=np.zeros(len(part.weight), np.float32))
    return replace(network, layers=layers)


def _check_dt(dt: float) -> None:
    if not 0 < dt < math.inf:
        raise SpikingError(f"dt is a time step in seconds, above zero, not {dt}.")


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
