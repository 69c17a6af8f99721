"""Finding the silent layers of any spiking network, and scaling their input until they fire."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from spiking.nn.operations import watching_spikes

SILENT_RATE, _HEALTHY_RATE = 1e-4, 0.02
_GROWTH, _MAX_GROWTHS = 1.5, 40


@torch.no_grad()
def firing_rates(network: nn.Module, x: Tensor) -> dict[str, tuple[float, Any]]:
    """Each spiking layer's rate on the batch `x`, and the layer with weights that ran before it."""
    rates: dict[str, list[float]] = {}
    feeders: dict[str, nn.Module | None] = {}
    called: list[nn.Module | None] = [None]

    def record(name: str, spikes: Tensor) -> None:
        rates.setdefault(name, []).append(spikes.count_nonzero().item() / spikes.numel())
        feeders.setdefault(name, called[-1])

    with watching_spikes(network, record), ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(getattr(layer, "weight", None), nn.Parameter):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda one, _: called.append(one))
                )
        network(x)
    return {name: (sum(calls) / len(calls), feeders[name]) for name, calls in rates.items()}


def first_silent_layer(network: nn.Module, x: Tensor) -> str | None:
    rates = firing_rates(network, x)
    return next((name for name, (rate, _) in rates.items() if rate < SILENT_RATE), None)


@torch.no_grad()
def revive(network: nn.Module, x: Tensor) -> None:
    """Scale up the weights before each layer that seldom fires on `x`, the first one first."""
    for name in firing_rates(network, x):
        for _ in range(_MAX_GROWTHS):
            rate, feeder = firing_rates(network, x)[name]
            if rate >= _HEALTHY_RATE or feeder is None:
                break
            if not feeder.weight.any():
                nn.init.normal_(feeder.weight, std=0.01)
            feeder.weight.mul_(_GROWTH)
