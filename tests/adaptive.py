"""A neuron as a user would write it."""

import torch

from spiking import nn


class Adaptive(nn.Neuron):
    variables = ("v", "a")

    def __init__(self):
        super().__init__()
        self.beta = torch.nn.Parameter(torch.tensor(0.2))

    def step(self, x, v, a):
        v = 0.5 * v + x
        spike = self.fire(v - (1 + self.beta * a))
        return spike, v * (1 - spike), 0.9 * a + spike
