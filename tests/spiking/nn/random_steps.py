"""Neurons whose step is a random program."""

import random

import torch

from spiking import nn
from spiking.nn.surrogates import SHAPES

# Each keeps the values small. Most meet ties, as the states start at zero.
EXACT = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - 0.25 * b,
    lambda a, b, c: (a * b).clamp(-2, 2),
    lambda a, b, c: a / (1 + b.abs()),
    lambda a, b, c: 1 - a.detach() * 0.5,
    lambda a, b, c: torch.where(a > b, c, -a),
    lambda a, b, c: torch.where((a <= 0.5) & ~(b == 0) | (c != a), 0.75, b),
    lambda a, b, c: a.clamp(min=0),
    lambda a, b, c: torch.clamp(a, max=b),
    lambda a, b, c: torch.maximum(a, b) - torch.min(b, c),
    lambda a, b, c: a + (torch.floor(2 * a) - a).detach() + b.round() - c.ceil(),
    lambda a, b, c: (a >= b).float() * c + (b < 0) * 0.5,
    lambda a, b, c: torch.relu(a) ** 2 / 4 + b.sign(),
    lambda a, b, c: a.masked_fill(b > 0, 0) + torch.zeros_like(c),
]
SMOOTH = [
    lambda a, b, c: torch.exp(-a.abs()) * b,
    lambda a, b, c: torch.tanh(a) + b,
    lambda a, b, c: torch.sigmoid(3 * a) - 0.5,
    lambda a, b, c: 2 / (a**2 + 1).sqrt(),
]


class RandomNeuron(nn.Neuron):
    """The smooth functions differ from torch's by rounding, so no threshold or tie follows them."""

    def __init__(self, seed, channels):
        rng = random.Random(seed)
        super().__init__(rng.choice(SHAPES))
        self.variables = ("u", "v", "w")[: rng.randint(0, 3)]
        self.shared = torch.nn.Parameter(torch.tensor(0.5))
        self.by_channel = torch.nn.Parameter(torch.arange(channels) % 4 / 4)
        self.register_buffer("fixed", torch.linspace(-1, 1, channels).round(decimals=1))
        self.seed, self.is_smooth = seed, seed % 3 == 0

    def step(self, x, *state):
        rng, operations = random.Random(self.seed), SMOOTH + EXACT[:2] if self.is_smooth else EXACT
        drive = x * self.shared + self.by_channel * sum(state, x)
        values = [x, *state, drive, drive + self.fixed * (self.seed % 2)]
        for _ in range(rng.randint(2, 7)):
            values.append(rng.choice(operations)(*(rng.choice(values[-5:]) for _ in range(3))))
        output = values[-1] + drive
        if not self.is_smooth:
            spike = self.fire(output - 0.5)
            output = rng.choice([spike, spike * drive, spike - self.fire(-output - 0.5)])
            values += [drive * (1 - spike), spike]
        # A state often lies on its bound, where the gradient of `clamp` depends on torch's version.
        unbounded = (0.5 * old + rng.choice(values) for old in state)
        return output, *(torch.where(one.abs() < 4, one, 4 * one.sign()) for one in unbounded)
