"""The voltages inside a layer of neurons, before their reset."""

from typing import Any

import torch
from torch import Tensor

from spiking.nn.neuron import Neuron
from spiking.nn.symbolic.interpreter import interpret

# With these the step cannot fire, so its new state is the one before any reset.
_NO_SPIKES = dict.fromkeys(("spike", "floor", "round"), lambda x, *_: torch.zeros_like(x))


def voltages_before_reset(neurons: Neuron, x: Tensor) -> Tensor:
    """The first state variable at each step of the `(time, channel, ...)` input, in that shape."""
    graph, steps = neurons.graph(), x.reshape(*x.shape[:2], -1)
    state = [torch.zeros_like(steps[0])] * len(neurons.variables)
    voltages: list[Tensor] = []

    def leaf(kind: str, key: Any) -> Tensor:
        if kind == "tensor":
            return neurons.tensor_at(key).reshape(-1, 1)
        return state[key] if kind == "state" else steps[len(voltages)]

    for _ in steps:
        voltage = interpret(graph, leaf, x.dtype, _NO_SPIKES)[1]
        state = interpret(graph, leaf, x.dtype)[1:]
        voltages.append(voltage.expand_as(steps[0]))
    return torch.stack(voltages).view(x.shape)
