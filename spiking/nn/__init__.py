"""Spiking layers as ordinary torch modules: `output, state = layer(x, state)`."""

from typing import TYPE_CHECKING

from spiking.utils.lazy import lazy_names

if TYPE_CHECKING:
    from spiking.nn.backends import plain_torch
    from spiking.nn.containers import Recurrent, Residual, firing_rates
    from spiking.nn.cpu.packing import kernel_order
    from spiking.nn.delays import Delay
    from spiking.nn.devices import cuda_is_usable
    from spiking.nn.dynamics import NeuronState
    from spiking.nn.encoder import LIFEncoder, SteppedLIFEncoder
    from spiking.nn.layers import (
        AvgPool2d,
        BatchNorm1d,
        BatchNorm2d,
        Conv2d,
        Dropout,
        Flatten,
        Layer,
        Linear,
        MaxPool2d,
    )
    from spiking.nn.network import Network
    from spiking.nn.neuron import Neuron
    from spiking.nn.neurons import LIF, CubaLIF, LeakyReadout
    from spiking.nn.sequential import Sequential
    from spiking.nn.surrogates import Surrogate
    from spiking.nn.zoo import (
        IAF,
        AdaptiveCurrentLIF,
        AdaptiveLIF,
        GradedLIF,
        Izhikevich,
        ResonateAndFire,
        SigmaDelta,
    )

__all__ = [
    "IAF",
    "LIF",
    "AdaptiveCurrentLIF",
    "AdaptiveLIF",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv2d",
    "CubaLIF",
    "Delay",
    "Dropout",
    "Flatten",
    "GradedLIF",
    "Izhikevich",
    "LIFEncoder",
    "Layer",
    "LeakyReadout",
    "Linear",
    "MaxPool2d",
    "Network",
    "Neuron",
    "NeuronState",
    "Recurrent",
    "Residual",
    "ResonateAndFire",
    "Sequential",
    "SigmaDelta",
    "SteppedLIFEncoder",
    "Surrogate",
    "cuda_is_usable",
    "firing_rates",
    "kernel_order",
    "plain_torch",
]

# Names are imported on first use, so that `spiking.nn.runtime` needs no torch.
_HOMES = {
    "backends": "plain_torch",
    "containers": "Recurrent Residual firing_rates",
    "cpu.packing": "kernel_order",
    "delays": "Delay",
    "devices": "cuda_is_usable",
    "dynamics": "NeuronState",
    "encoder": "LIFEncoder SteppedLIFEncoder",
    "layers": "AvgPool2d BatchNorm1d BatchNorm2d Conv2d Dropout Flatten Layer Linear MaxPool2d",
    "network": "Network",
    "neuron": "Neuron",
    "neurons": "LIF CubaLIF LeakyReadout",
    "sequential": "Sequential",
    "surrogates": "Surrogate",
    "zoo": "AdaptiveCurrentLIF AdaptiveLIF GradedLIF IAF Izhikevich ResonateAndFire SigmaDelta",
}
__getattr__ = lazy_names(globals(), _HOMES)


def __dir__() -> list[str]:
    return __all__
