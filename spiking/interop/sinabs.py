"""Networks to and from sinabs, through which SynSense's chips are programmed."""

from functools import partial
from typing import Any

import numpy as np
from torch import nn

from spiking.errors import SpikingError
from spiking.interop.converting import (
    VANISHING,
    Converter,
    carried_by,
    carrying,
    check_is_used_once,
    checked,
    for_gains,
    tensor_over_pixels,
)
from spiking.interop.foreign import class_names, own_class_name
from spiking.interop.iaf import as_iaf, iaf_constants, with_sum_pooling
from spiking.interop.wiring import refusal
from spiking.nn.conversion import build_layer, leaves
from spiking.nn.network import Network
from spiking.nn.parts import Delay, Pooling, Population, Sum, TracedPopulation
from spiking.nn.zoo import UNLIMITED_LEVELS

_NEURONS = "IAF", "IAFSqueeze", "LIF", "LIFSqueeze", "ExpLeak", "ExpLeakSqueeze"
_kind = partial(own_class_name, "sinabs")


def to_sinabs(network: Network) -> nn.Sequential:
    """The network in sinabs's own layers.

    Returns
    -------
    torch.nn.Sequential
        It takes `(batch * time, channel, height, width)`, with `network.steps` for time. As in all
        of sinabs, the neurons keep their state until `sinabs.reset_states`.

    Examples
    --------
    >>> module = to_sinabs(model.network())
    >>> spikes = module(torch.tensor(model.inputs(clip)).float().flatten(0, 1))
    """
    try:
        import sinabs.layers
    except ModuleNotFoundError as error:
        raise SpikingError(
            "This needs sinabs: pip install --no-deps sinabs pbr nirtorch"
        ) from error
    if not checked(network).is_chain:
        raise SpikingError("to_sinabs takes a chain of layers, with no branch and no loop.")
    # sinabs lets a synaptic current decay in the very step that its input arrives.
    network = with_sum_pooling(for_gains(network, _current_gain))
    shapes, module = network.shapes(), nn.Sequential()
    for name, part in network.layers.items():
        if isinstance(part, Population | TracedPopulation):
            module.add_module(name, _neurons(sinabs, name, part, shapes[name], network.steps))
        elif isinstance(part, Pooling) and part.scale == 1:
            module.add_module(name, sinabs.layers.SumPool2d(part.side, part.side))
        elif isinstance(part, Delay):
            raise refusal(name, "sinabs has no delays. Train the model with memory=0")
        elif not isinstance(part, Sum):
            module.add_module(name, build_layer(part, nn))
    return carrying(module.eval(), network)


def from_sinabs(
    module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
) -> Network:
    """Convert a Sequential of torch's layers and sinabs's `IAF`, `LIF`, `ExpLeak` and `SumPool2d`.

    Parameters
    ----------
    module : torch.nn.Module
        The Sequential, or what `sinabs.from_model` returns.
    input_shape : tuple of int
        One step of one sample: `(channel, height, width)` or `(feature,)`.
    step_us : int
        The length of a step in microseconds.
    steps : int
        The neurons return to rest after this many steps.

    Returns
    -------
    Network
    """
    converter = Converter(input_shape)
    layers = list(leaves(getattr(module, "spiking_model", module)))
    check_is_used_once([(name, layer) for name, layer in layers if _kind(layer) in _NEURONS])
    for name, layer in layers:
        if _kind(layer) in _NEURONS:
            _add_neurons(converter, name, layer)
        elif _kind(layer) == "SumPool2d":
            converter.add(name, Pooling(_side(name, layer), 1.0))
        elif _kind(layer) not in ("FlattenTime", "UnflattenTime"):
            converter.add_module(name, layer)
    return converter.network(step_us, steps, *carried_by(module))


def _current_gain(part: Population) -> Any:
    return 1.0 if part.current_decay is None else np.maximum(part.current_decay, VANISHING)


def _neurons(
    sinabs: Any, name: str, part: Population | TracedPopulation, shape: tuple[int, ...], steps: int
) -> nn.Module:
    spread, firing = partial(tensor_over_pixels, shape=shape), sinabs.activation
    if isinstance(part, TracedPopulation):
        if (iaf := iaf_constants(part)) is None:
            raise refusal(name, f"sinabs has no {part.definition.name} neurons")
        several = firing.MultiSpike if iaf.is_unlimited else firing.MaxSpike(iaf.levels)
        return sinabs.layers.IAFSqueeze(
            num_timesteps=steps,
            spike_threshold=spread(iaf.threshold),
            spike_fn=firing.SingleSpike if iaf.levels == 1 else several,
            min_v_mem=spread(iaf.lowest) if np.isfinite(iaf.lowest).all() else None,
        )
    options: dict[str, Any] = {"spike_fn": None, "spike_threshold": None}
    if part.threshold is not None:
        drop = part.reset_drop
        options = {
            "spike_fn": firing.SingleSpike,
            # To be at or above the next higher number is to be above the threshold.
            "spike_threshold": spread(np.nextafter(part.threshold, np.inf, dtype=np.float32)),
            "reset_fn": firing.MembraneReset()
            if drop is None
            else firing.MembraneSubtract(spread(drop)),
        }
    tau_syn = None if part.current_decay is None else 1.0
    layer = sinabs.layers.LIFSqueeze(
        num_timesteps=steps, tau_mem=1.0, tau_syn=tau_syn, train_alphas=True, **options
    )
    layer.norm_input, layer.alpha_mem.data = False, spread(part.decay)
    if tau_syn:
        layer.alpha_syn.data = spread(_current_gain(part))
    return layer


def _side(name: str, layer: Any) -> int:
    sides = np.unique(np.append(layer.kernel_size, layer.stride or layer.kernel_size))
    if len(sides) > 1 or layer.ceil_mode:
        raise refusal(name, "pooling must be over whole square blocks")
    return int(sides[0])


def _add_neurons(converter: Converter, name: str, layer: Any) -> None:
    def constant(value: Any) -> Any:
        return None if value is None else converter.by_channel(name, value).astype(np.float32)

    decay, current = constant(layer.alpha_mem_calculated), constant(layer.alpha_syn_calculated)
    gain = (1 - decay if layer.norm_input else 1) * (1 if current is None else current)
    lowest, spike_fn = constant(layer.min_v_mem), layer.spike_fn
    if spike_fn is None and lowest is None:
        return converter.add_neurons(name, decay, current, gain=gain)
    threshold, reset = constant(layer.spike_threshold), layer.reset_fn
    levels = {"SingleSpike": 1, "MultiSpike": UNLIMITED_LEVELS}.get(
        getattr(spike_fn, "__name__", ""), getattr(spike_fn, "max_num_spikes_per_bin", None)
    )
    drop: Any = None
    if "sinabs.MembraneSubtract" in class_names(reset):
        drop = threshold if reset.subtract_value is None else constant(reset.subtract_value)
    elif "sinabs.MembraneReset" not in class_names(reset) or reset.reset_value or not levels:
        raise refusal(name, "its spike_fn must be sinabs's, and its reset subtractive or to zero")
    if levels == 1 and lowest is None:
        below = np.nextafter(threshold, -np.inf)
        return converter.add_neurons(name, decay, current, below, drop, gain=gain)
    if not (levels and (decay == 1).all() and current is None and np.array_equal(drop, threshold)):
        raise refusal(
            name,
            "neurons with a min_v_mem or several spikes a step must be IAF, with no tau_syn, and "
            "subtract their threshold",
        )
    limits = {"lowest": -np.inf if lowest is None else lowest, "levels": levels}
    return converter.add(name, as_iaf(threshold, **limits))
