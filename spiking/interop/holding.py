"""The subtractive reset that snnTorch applies with `reset_delay=False`."""

from torch import Tensor

from spiking.nn import LIF
from spiking.nn.parts import Population, TracedPopulation
from spiking.nn.stored import Definition


class HoldingLIF(LIF):
    """A neuron that is still above threshold after its reset needs twice that to fire again."""

    def step(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        held = self.fire(state[0] - self.threshold).detach()
        voltage, *current = self.integrate(x, *state)
        spike = self.fire(voltage - held * self.threshold - self.threshold)
        return spike, voltage - (self.threshold * spike).detach(), *current


def holding(part: Population) -> TracedPopulation:
    """Such neurons with the constants of `part`."""
    assert part.threshold is not None
    neurons = HoldingLIF(
        part.decay, part.threshold, current_decay=part.current_decay, surrogate=part.surrogate
    )
    return TracedPopulation(Definition.of(neurons))
