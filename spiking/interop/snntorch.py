"""Networks to and from snnTorch, whose neurons reset one step late."""

import inspect
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from spiking.errors import import_optional
from spiking.interop.converting import (
    VANISHING,
    Converter,
    carried_by,
    carrying,
    check_is_used_once,
    exportable,
    tensor_over_pixels,
)
from spiking.interop.holding import holding
from spiking.interop.wiring import refusal, with_feedback
from spiking.nn.conversion import build_layer, describe_layer, leaves
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Delay, Dense, Part, Population
from spiking.nn.surrogates import Surrogate

if TYPE_CHECKING:
    from spiking.interop.snntorch_delay import HiddenDelay

# The surrogates that both libraries have, with snnTorch's name for the sharpness.
_SHARPNESS_NAMES = {"atan": "alpha", "fast_sigmoid": "slope", "sigmoid": "slope"}
_NEGATIVE = "with a threshold below zero, snnTorch resets before the first step"
_WRAP_IT = "It can still be trained and compared as the 'torch' model"


@dataclass(frozen=True)
class OurSpike:
    """A `spike_grad` with one of our surrogates, firing `offset` above snnTorch's threshold.

    snnTorch subtracts its threshold, so this is how it can fire at one level and subtract another.
    """

    surrogate: Surrogate
    offset: Tensor

    def __call__(self, excess: Tensor) -> Tensor:
        return self.surrogate.spike(excess - self.offset.to(excess))


def from_snntorch(
    module: nn.Module, input_shape: tuple[int, ...], step_us: int, steps: int
) -> Network:
    """A Sequential of torch layers and `Leaky` or `Synaptic` neurons, as it is when evaluating.

    They may be recurrent, as `RLeaky` or `RSynaptic`.
    Neurons that come last and never reset become a readout, which gives out its voltage.
    """
    snntorch = import_optional("snntorch", "snntorch")
    converter, layers = Converter(input_shape), list(leaves(module))
    check_is_used_once([pair for pair in layers if getattr(pair[1], "init_hidden", False)])
    for number, (name, layer) in enumerate(layers, 1):
        if type(layer).forward in (snntorch.Leaky.forward, snntorch.Synaptic.forward):
            _add_neurons(converter, name, layer, is_last=number == len(layers))
        elif type(layer).forward in (snntorch.RLeaky.forward, snntorch.RSynaptic.forward):
            _check_recurrent_reset(name, layer)
            _add_neurons(converter, name, layer, is_last=False)
            converter.feed_back(f"{name}_feedback", _feedback(converter, name, layer))
        elif isinstance(layer, _hidden_delay()):
            converter.add(name, Delay(layer.steps))
        else:
            converter.add_module(name, layer)
    return converter.network(step_us, steps, *carried_by(module))


def to_snntorch(network: Network) -> nn.Sequential:
    """A Sequential that takes one step a call, and keeps its state until `snntorch.utils.reset`.

    If it ends in neurons it returns their tuple: spikes first, and the voltage last.
    """
    shapes, last = exportable(network, "snnTorch").shapes(), next(reversed(network.layers))
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name, part, feedback in with_feedback(network, "snnTorch"):
        if isinstance(part, Population):
            options = _options(name, part, shapes[name], is_last=name == last)
            layers[name] = _recurrent(name, options, feedback) if feedback else _neurons(options)
        elif isinstance(part, Delay):
            layers[name] = _hidden_delay()(part.steps)
        else:
            layers[name] = build_layer(part, nn)
    return carrying(nn.Sequential(layers), network)


def _hidden_delay() -> "type[HiddenDelay]":
    import_optional("snntorch", "snntorch")
    from spiking.interop.snntorch_delay import HiddenDelay

    return HiddenDelay


def _check_recurrent_reset(name: str, layer: Any) -> None:
    if hasattr(layer, "syn") and not layer.reset_delay:
        raise refusal(name, f"snnTorch's RSynaptic does not honour reset_delay=False. {_WRAP_IT}")
    if layer.reset_mechanism == "zero" and layer.reset_delay:
        cause = "a recurrent layer's delayed reset to zero also drops the next step's input"
        raise refusal(name, f"{cause}. {_WRAP_IT}")


def _feedback(converter: Converter, name: str, layer: Any) -> Part:
    if layer.all_to_all:
        return describe_layer(name, layer.recurrent)
    channels = converter.shape[0]
    own = np.resize(converter.by_channel(name, layer.recurrent.V), channels).astype(np.float32)
    if len(converter.shape) == 1:
        return Dense(np.diag(own))
    return Convolution(own.reshape(-1, 1, 1, 1), groups=channels)


def _add_neurons(converter: Converter, name: str, layer: Any, is_last: bool) -> None:
    def constant(values: Any) -> np.ndarray:
        return converter.by_channel(name, values)

    decay = constant(layer.beta).clip(0, 1)
    current_decay = constant(layer.alpha).clip(0, 1) if hasattr(layer, "syn") else None
    if layer.state_quant or layer.inhibition or (layer.graded_spikes_factor != 1).any():
        raise refusal(name, f"it uses state_quant, inhibition or graded spikes. {_WRAP_IT}")
    if is_last and layer.reset_mechanism == "none":
        converter.add_neurons(name, decay, current_decay)
        return
    subtracted, drop, becomes = constant(layer.threshold), None, None
    surrogate, offset = _spike_function(name, layer.spike_grad)
    threshold = subtracted + constant(offset)
    if (threshold < 0).any():
        raise refusal(name, _NEGATIVE)
    match layer.reset_mechanism, bool(layer.reset_delay):
        case "none", _:
            drop = np.zeros(1)
        case "subtract", True:
            # snnTorch subtracts after the next step's decay, and we do before it.
            decay = np.maximum(decay, VANISHING)
            drop = subtracted / decay
        case "subtract", False:
            becomes = holding
        case "zero", True if current_decay is not None:
            cause = "a Synaptic with a delayed reset to zero also drops the next step's input"
            raise refusal(name, f"{cause}. Train it with reset_delay=False")
    converter.add_neurons(name, decay, current_decay, threshold, drop, surrogate, becomes=becomes)


def _spike_function(name: str, spike_grad: Any) -> tuple[Surrogate, Any]:
    """The surrogate, and how far above the threshold the neurons fire."""
    if isinstance(spike_grad, OurSpike):
        return spike_grad.surrogate, spike_grad.offset
    shape = getattr(spike_grad, "__qualname__", "").removesuffix(".<locals>.inner")
    if shape in _SHARPNESS_NAMES and spike_grad.__module__ == "snntorch.surrogate":
        sharpness = inspect.getclosurevars(spike_grad).nonlocals[_SHARPNESS_NAMES[shape]]
        return Surrogate(shape, float(sharpness)), 0.0
    if spike_grad(torch.tensor([-1, 0, 1e-6, 2])).tolist() != [0, 0, 1, 1]:
        raise refusal(name, "its spike_grad does not give 1 above the threshold and 0 elsewhere")
    return Surrogate(), 0.0


def _options(name: str, part: Population, shape: tuple[int, ...], is_last: bool) -> dict[str, Any]:
    """The arguments of snnTorch's neurons."""
    snntorch = import_optional("snntorch", "snntorch")

    tensor = partial(tensor_over_pixels, shape=shape)

    options: dict[str, Any] = {"beta": tensor(part.decay), "init_hidden": True, "output": is_last}
    if part.threshold is None:
        if not is_last:
            raise refusal(name, "snnTorch passes on spikes, so a readout must come last")
        options["reset_mechanism"] = "none"
    else:
        level, surrogate = part.threshold, part.surrogate
        if (level < 0).any():
            raise refusal(name, _NEGATIVE)
        if part.reset_drop is None:
            # Only this way round does each of the two neurons reset as ours does.
            options |= {"reset_mechanism": "zero", "reset_delay": part.current_decay is None}
        elif not np.allclose(part.decay * part.reset_drop, level, rtol=2e-7, atol=0):
            level = part.decay * part.reset_drop
        options["threshold"] = tensor(level)
        options["spike_grad"] = OurSpike(surrogate, tensor(part.threshold - level))
        if level is part.threshold and surrogate.shape in _SHARPNESS_NAMES:
            options["spike_grad"] = getattr(snntorch.surrogate, surrogate.shape)(surrogate.k)
    return options | ({} if part.current_decay is None else {"alpha": tensor(part.current_decay)})


def _neurons(options: dict[str, Any]) -> nn.Module:
    snntorch = import_optional("snntorch", "snntorch")
    return (snntorch.Synaptic if "alpha" in options else snntorch.Leaky)(**options)


def _recurrent(name: str, options: dict[str, Any], feedback: Convolution | Dense) -> nn.Module:
    snntorch, reset = import_optional("snntorch", "snntorch"), options.get("reset_mechanism")
    if reset == "none":
        raise refusal(name, "snnTorch feeds back only spikes, and a readout has none")
    if reset == "zero" and "alpha" in options:
        raise refusal(name, "snnTorch's RSynaptic cannot reset to zero without dropping input")
    size = len(feedback.weight)
    options = options | {"reset_delay": reset != "zero"}
    if isinstance(feedback, Dense):
        options["linear_features"] = size
    else:
        options |= {"conv2d_channels": size, "kernel_size": feedback.weight.shape[2:]}
    with torch.random.fork_rng([]):
        layer = (snntorch.RSynaptic if "alpha" in options else snntorch.RLeaky)(**options)
    layer.recurrent = build_layer(feedback, nn)
    if "alpha" in options:
        layer.register_forward_pre_hook(_forget_spikes_at_rest)
    return layer


def _forget_spikes_at_rest(layer: Any, _inputs: Any) -> None:
    """`snntorch.utils.reset` leaves an RSynaptic's last spikes, which the next sample gets."""
    if not layer.mem.any():
        layer.spk = torch.zeros_like(layer.spk)
