"""Looking inside a torch model's network: its work, its spikes, its voltages and its filters."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spiking.models.insight import Costs, Spikes, Trace
from spiking.nn.compression import SYNAPSE_LAYERS, synapse_layers
from spiking.nn.conversion import leaves
from spiking.nn.layers import Layer
from spiking.nn.neuron import Neuron
from spiking.nn.operations import counting, fires, watching_spikes
from spiking.nn.revive import first_silent_layer
from spiking.nn.symbolic.recipes import Untraceable
from spiking.nn.transfer import head_of
from spiking.nn.voltages import voltages_before_reset

_SATURATED_RATE = 0.9
_FILTERS, _PLANES = 32, 2


def layer_name(module_path: str) -> str:
    """A layer's name as the report shows it."""
    return module_path.removeprefix("layers.")


def mean_costs(
    network: nn.Module, run: Callable[[], object], clips: int, weight_bits: int | None = None
) -> Costs:
    """The work of `network` for each of the clips that `run` passes through it."""
    with counting(network) as counts:
        run()
    for name, work in counts.layers.items():
        if weight_bits and isinstance(network.get_submodule(name), SYNAPSE_LAYERS):
            work.weight_bits = weight_bits
    spikes, steps = counts.spikes, counts.neuron_steps
    rates = {
        layer_name(name): fired * (len(fired) / steps[name])
        for name, fired in counts.spikes_by_neuron.items()
    }
    return Costs(
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        accumulates=counts.accumulates / clips,
        multiply_accumulates=counts.multiply_accumulates / clips,
        spike_sparsity=1 - spikes.total() / steps.total() if steps else None,
        firing_rates={layer_name(name): spikes[name] / steps[name] for name in steps},
        layers={_work_name(network, name): work.per(clips) for name, work in counts.layers.items()},
        dead={name: _share(rate == 0) for name, rate in rates.items()},
        saturated={name: _share(rate > _SATURATED_RATE) for name, rate in rates.items()},
    )


def timed_spikes(
    network: nn.Module, run: Callable[[], object], starts_us: np.ndarray, step_us: int
) -> Spikes:
    """The spikes of `network` while `run` passes it the windows that begin at `starts_us`."""
    found: dict[str, list[Any]] = defaultdict(list)
    windows_seen: dict[str, int] = defaultdict(int)

    def record(name: str, spikes: Tensor) -> None:
        window, step, neuron = spikes.flatten(2).nonzero().cpu().numpy().T
        found[name].append((starts_us[window + windows_seen[name]] + step * step_us, neuron))
        windows_seen[name] += len(spikes)

    with watching_spikes(network, record):
        run()
    return {name: tuple(np.concatenate(parts, axis=1)) for name, parts in found.items()}


@torch.no_grad()
def voltage_traces(network: nn.Module, window: Tensor, times_us: np.ndarray) -> dict[str, Trace]:
    """The traces of each layer whose neurons fire and have a state, for a batch of one window."""
    calls: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        calls[name].append((inputs[0][0].float(), output[0][0]))

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if isinstance(layer, Neuron) and layer.variables and fires(layer):
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        network(window)
    traces = {}
    for name, parts in calls.items():  # a recurrent layer is called once for each step
        drives, spikes = map(torch.cat, zip(*parts, strict=True))
        neurons: Any = network.get_submodule(name)
        with suppress(Untraceable):
            columns = voltages_before_reset(neurons, drives), spikes != 0
            traces[name] = Trace(times_us, *(one.flatten(1).cpu().numpy() for one in columns))
    return traces


def silent_layer(network: nn.Module, batch: Tensor) -> str | None:
    name = first_silent_layer(network, batch)
    return name and layer_name(name)


def readout_peak(network: nn.Module, peak_drives: dict[str, float]) -> float | None:
    """The largest input of a last layer that does not spike."""
    *_, (name, last) = leaves(network)
    return None if fires(last) else peak_drives.get(name.replace(".", "_"))


def head_inputs(network: nn.Module, batch: Tensor) -> np.ndarray:
    """`(sample, feature)`: what the last layer of weights gets, summed over any steps."""
    found: list[Tensor] = []
    with head_of(network).register_forward_pre_hook(lambda _, inputs: found.append(inputs[0])):
        network(batch)
    summed = found[0].float().sum(1) if isinstance(network, Layer) else found[0].float()
    return summed.flatten(1).cpu().numpy()


def first_filters(network: nn.Module) -> dict[str, np.ndarray]:
    """The strongest input planes of the first kernels, or a first dense layer as one picture."""
    if not (layers := synapse_layers(network)):
        return {}
    first: Any = layers[0]
    weight = first.weight.detach().float().cpu().numpy()
    if weight.ndim < 4:
        return {"first-layer weights, a row for each neuron": weight.reshape(1, len(weight), -1)}
    planes = weight.reshape(len(weight), -1, *weight.shape[-2:])[:_FILTERS]
    strongest = np.sort(np.argsort(-np.square(planes).sum((2, 3)))[:, :_PLANES])
    chosen = np.take_along_axis(planes, strongest[..., None, None], 1)
    chosen = chosen / np.abs(chosen).max((1, 2, 3), keepdims=True).clip(min=1e-12)
    title = "first-layer filters" + ", in pairs: the two strongest input planes" * (
        chosen.shape[1] > 1
    )
    return {title: chosen.reshape(-1, *chosen.shape[2:])}


def _work_name(network: nn.Module, path: str) -> str:
    """A layer that has only a number is named by its kind too."""
    kind, name = type(network.get_submodule(path)).__name__, layer_name(path)
    return f"{kind} {name}" if path.rpartition(".")[2].isdigit() else name or kind


def _share(mask: Tensor) -> float:
    return mask.float().mean().item()
