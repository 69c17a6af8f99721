"""Networks to and from Norse, whose neurons scale their input by the share that they leak."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spiking.errors import import_optional
from spiking.interop.converting import (
    Converter,
    carried_by,
    carrying,
    exportable,
    for_gains,
    leak_of,
    tensor_over_pixels,
)
from spiking.interop.wiring import refusal, with_feedback
from spiking.nn.conversion import as_array, build_layer, leaves
from spiking.nn.delays import delayed
from spiking.nn.network import Network
from spiking.nn.parts import Delay, Dense, Population
from spiking.nn.surrogates import Surrogate

_NEURONS = "LIF", "LIFCell", "LIFBoxCell", "IAF", "IAFCell", "LI", "LICell", "LIBoxCell"
# Norse's SuperSpike takes no notice of its alpha.
_SURROGATES = {"super": Surrogate("fast_sigmoid", 1.0), "triangle": Surrogate("triangle", 1.0)}


class DelayCell(nn.Module):
    """`spiking.nn.Delay` for one step a call, since Norse has no delay of its own."""

    def __init__(self, steps: tuple[int, ...]) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, state = delayed(x[:, None], self.steps, state)
        return output[:, 0], state

    def extra_repr(self) -> str:
        return f"steps={self.steps}"


def subtract_v_reset(spikes: Tensor, voltage: Tensor, v_reset: Tensor, _v_th: Tensor) -> Tensor:
    """A `reset_method` for neurons that subtract something other than their threshold."""
    return voltage - spikes * v_reset


def from_norse(
    module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
) -> Network:
    """A `SequentialState` of torch layers and LIF, IAF or LI neurons, as it is when evaluating.

    LIF neurons may be recurrent. One of its steps is one of ours, whatever its `dt`.
    Input gains move into the weights.
    """
    norse = import_optional("norse.torch", "norse")
    converter = Converter(input_shape)
    kinds = [getattr(norse, kind) for kind in _NEURONS]
    for name, layer in leaves(module, (norse.SequentialState, norse.Lift)):
        name = name.replace("_lifted_module", "")
        if type(layer) is norse.LILinearCell:
            converter.add(f"{name}_weights", Dense(as_array(layer.input_weights)))
            _add_neurons(converter, name, layer)
        elif type(layer) in (norse.LIFRecurrentCell, norse.LIFRecurrent):
            converter.add(f"{name}_weights", Dense(as_array(layer.input_weights)))
            _add_neurons(converter, name, layer)
            converter.feed_back(f"{name}_feedback", Dense(as_array(layer.recurrent_weights)))
        elif type(layer) in kinds:
            _add_neurons(converter, name, layer)
        elif type(layer) is DelayCell:
            converter.add(name, Delay(layer.steps))
        else:
            converter.add_module(name, layer)
    return converter.network(step_us, steps, *carried_by(module))


def to_norse(network: Network) -> nn.Module:
    """A `SequentialState` that takes one step a call: `output, state = module(x, state)`.

    Its `dt` is the network's step, so its time constants are in real seconds.
    """
    norse = import_optional("norse.torch", "norse")
    recurrent = {
        name: _as_recurrent(name, part, feedback)
        for name, part, feedback in with_feedback(exportable(network, "Norse"), "Norse")
        if feedback
    }
    network = for_gains(replace(network, layers=network.layers | recurrent), _input_gain)
    dt, shapes, layers = network.step_us / 1e6, network.shapes(), list[nn.Module]()
    for name, part, feedback in with_feedback(network, "Norse"):
        if feedback:
            (cell,) = _cells(norse, part, shapes[name], dt)
            _append_recurrent_cell(norse, layers, cell, feedback)
        elif isinstance(part, Population):
            layers += _cells(norse, part, shapes[name], dt)
        else:
            layers += [DelayCell(part.steps) if isinstance(part, Delay) else build_layer(part, nn)]
    return carrying(norse.SequentialState(*layers), network)


def _as_recurrent(name: str, part: Any, feedback: Any) -> Population:
    """Norse's recurrent LIF always has a current, which may last for only one step."""
    if not isinstance(feedback, Dense) or part.threshold is None or part.reset_drop is not None:
        raise refusal(name, "Norse's recurrent LIF has dense feedback, fires and resets to zero")
    current_decay = np.zeros(1, np.float32) if part.current_decay is None else part.current_decay
    neurons: Population = replace(part, current_decay=current_decay)
    return neurons


def _append_recurrent_cell(norse: Any, layers: list[nn.Module], cell: Any, feedback: Any) -> None:
    """The cell has input weights of its own and no bias, so it takes in any dense layer it can."""
    weight = np.eye(len(feedback.weight), dtype=np.float32)
    if feedback.bias is not None:
        layers.append(build_layer(Dense(weight, feedback.bias), nn))
    elif layers and isinstance(layers[-1], nn.Linear) and layers[-1].bias is None:
        weight = as_array(layers.pop(-1).weight)
    arrays = {"input_weights": weight, "recurrent_weights": feedback.weight}
    weights = {key: nn.Parameter(torch.tensor(array)) for key, array in arrays.items()}
    sizes = weight.shape[::-1]
    layers.append(norse.LIFRecurrentCell(*sizes, cell.p, dt=cell.dt, autapses=True, **weights))


def _add_neurons(converter: Converter, name: str, layer: Any) -> None:
    resets = import_optional("norse.torch.functional.reset", "norse")
    given, dt = layer.p._asdict(), float(layer.dt)

    def constant(key: str) -> np.ndarray:
        return converter.by_channel(name, given.get(key, 0.0))

    leak, rest = dt * constant("tau_mem_inv"), constant("v_leak")
    decay, current_decay, gain = converter.decay_from(name, leak, dt), None, leak
    if "tau_mem_inv" not in given:
        rest, gain = constant("v_reset"), np.ones(1)
    if "tau_syn_inv" in given:
        current_decay = converter.decay_from(name, dt * constant("tau_syn_inv"), dt)
    if "v_th" not in given:
        if rest.any():
            raise refusal(name, "a readout must have a v_leak of zero")
        converter.add_neurons(name, decay, current_decay, gain=gain)
        return
    threshold, drop = constant("v_th") - rest, None
    reset = given.get("reset_method", resets.reset_value)
    if reset is resets.reset_value:
        converter.check_resets_to_rest(name, constant("v_reset"), rest)
    elif reset in (resets.reset_subtract, subtract_v_reset):
        drop = constant("v_reset" if reset is subtract_v_reset else "v_th")
    else:
        raise refusal(name, "its reset_method must be Norse's reset_value or reset_subtract")
    surrogate = _SURROGATES.get(given["method"], Surrogate())
    converter.add_neurons(name, decay, current_decay, threshold, drop, surrogate, gain)


def _is_integrate_and_fire(part: Population) -> bool:
    is_plain = part.current_decay is None and part.reset_drop is None
    return is_plain and part.threshold is not None and bool((part.decay == 1).all())


def _input_gain(part: Population) -> Any:
    gain = 1.0 if _is_integrate_and_fire(part) else leak_of(part.decay)
    if part.current_decay is not None and part.reset_drop is not None:
        return gain * leak_of(part.current_decay)  # that of the current's own cell
    return gain


def _cells(norse: Any, part: Any, shape: tuple[int, ...], dt: float) -> list[nn.Module]:
    tensor = partial(tensor_over_pixels, shape=shape)

    def cell(kind: str, **parameters: Any) -> nn.Module:
        # The default v_leak and v_reset are shared by all cells, and some cells change their flags.
        zero = {"v_reset" if kind == "IAF" else "v_leak": torch.tensor(0.0)}
        constants = getattr(norse, f"{kind}Parameters")(**zero, **parameters)
        return getattr(norse, f"{kind}Cell")(constants, dt=dt)

    voltage = {"tau_mem_inv": tensor(leak_of(part.decay) / dt)}
    current = {}
    if part.current_decay is not None:
        current["tau_syn_inv"] = tensor(leak_of(part.current_decay) / dt)
    if part.threshold is None:
        return [cell("LI" if current else "LIBox", **voltage, **current)]
    firing: dict[str, Any] = {"v_th": tensor(part.threshold)}
    if part.surrogate.shape == "triangle":
        firing |= {"method": "triangle", "alpha": torch.tensor(1.0)}
    if _is_integrate_and_fire(part):
        return [cell("IAF", **firing)]
    if part.reset_drop is None:
        return [cell("LIF" if current else "LIFBox", **voltage, **current, **firing)]
    if (part.reset_drop == part.threshold).all():
        resets = import_optional("norse.torch.functional.reset", "norse")
        firing["reset_method"] = resets.reset_subtract
    else:
        firing |= {"reset_method": subtract_v_reset, "v_reset": tensor(part.reset_drop)}
    # Norse's current-based LIF cannot subtract, so the current gets a cell of its own.
    synapse = [cell("LIBox", tau_mem_inv=current["tau_syn_inv"])] if current else []
    return [*synapse, cell("LIFBox", **voltage, **firing)]
