"""Spiking layers as ordinary torch modules: `output, state = layer(x, state)`."""

from spiking.nn.backends import plain_torch
from spiking.nn.containers import Recurrent, Residual, Sequential, firing_rates
from spiking.nn.cpu.packing import kernel_order
from spiking.nn.delays import Delay
from spiking.nn.devices import cuda_is_usable
from spiking.nn.dynamics import NeuronState
from spiking.nn.encoder import LIFEncoder, SteppedLIFEncoder
from spiking.nn.layers import (
    AvgPool2d,
    BatchNorm2d,
    Conv2d,
    Dropout,
    Flatten,
    Layer,
    Linear,
    MaxPool2d,
)
from spiking.nn.network import Network
from spiking.nn.neurons import LIF, CubaLIF, LeakyReadout, Neurons
from spiking.nn.surrogates import Surrogate

__all__ = [
    "LIF",
    "AvgPool2d",
    "BatchNorm2d",
    "Conv2d",
    "CubaLIF",
    "Delay",
    "Dropout",
    "Flatten",
    "LIFEncoder",
    "Layer",
    "LeakyReadout",
    "Linear",
    "MaxPool2d",
    "Network",
    "NeuronState",
    "Neurons",
    "Recurrent",
    "Residual",
    "Sequential",
    "SteppedLIFEncoder",
    "Surrogate",
    "cuda_is_usable",
    "firing_rates",
    "kernel_order",
    "plain_torch",
]
