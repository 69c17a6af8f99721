"""Looking inside a torch model's network as it runs: its operations, and when its neurons fire."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from spiking.models.base import Costs, Spikes
from spiking.nn.operations import counting, watching_spikes


def layer_name(module_path: str) -> str:
    """A layer's name as the report shows it."""
    return module_path.removeprefix("layers.")


def mean_costs(network: nn.Module, run: Callable[[], object], clips: int) -> Costs:
    """The work of `network` for each of the clips that `run` passes through it."""
    with counting(network) as counts:
        run()
    spikes, steps = counts.spikes, counts.neuron_steps
    return Costs(
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        accumulates=counts.accumulates / clips,
        multiply_accumulates=counts.multiply_accumulates / clips,
        spike_sparsity=1 - spikes.total() / steps.total() if steps else None,
        firing_rates={layer_name(name): spikes[name] / steps[name] for name in steps},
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
