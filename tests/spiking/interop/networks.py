"""Small networks that fire, and how to run each library's on `(batch, time, ...)` input."""

import torch

from spiking import nn
from spiking.nn import Network

SHAPE = (2, 6, 8)
TIMING = {"step_us": 1000, "steps": 12}


def counts(batch=3, shape=SHAPE):
    draws = torch.Generator().manual_seed(0)
    return torch.poisson(torch.full((batch, TIMING["steps"], *shape), 0.5), draws)


def lively(module, spread=0.4):
    """Weights and batch statistics that make every layer fire now and then."""
    torch.manual_seed(0)
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                for parameter in layer.parameters(recurse=False):
                    parameter.normal_(spread / 8, spread)
            elif isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                for values in (layer.weight, layer.running_var):
                    values.uniform_(0.5, 1.5)
                for values in (layer.bias, layer.running_mean):
                    values.uniform_(-0.2, 0.2)
    return module.eval()


def layers_around(neurons, output, pool=None, kinds=torch.nn):
    """A convolution of 4 channels, and a dense layer of 6."""
    pool = pool or kinds.AvgPool2d(2)
    return (
        kinds.Conv2d(2, 4, 3, padding=1),
        neurons,
        pool,
        kinds.Flatten(),
        kinds.Linear(48, 6),
        output,
    )


def our_network(neurons, output=None, pool=None):
    layers = layers_around(neurons, output or nn.LIF(0.75), pool, nn)
    return Network.from_module(lively(nn.Sequential(*layers)), SHAPE, **TIMING)


def run_ours(network, x):
    return network.to_module()(x)[0].detach()


def run_hidden(module, x, place=0):
    """For modules that keep their state inside."""
    results = [module(step) for step in x.unbind(1)]
    return torch.stack([r[place] if isinstance(r, tuple) else r for r in results], 1)


def run_with_state(module, x):
    outputs, state = [], None
    for step in x.unbind(1):
        output, state = module(step) if state is None else module(step, state)
        outputs.append(output)
    return torch.stack(outputs, 1)


def assert_same(got, expected):
    """Spikes must be equal and must vary. Voltages may differ by rounding."""
    assert len(expected.unique()) > 1
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


BY_CHANNEL = [0.9, 0.5, 0.25, 0.7]
ZERO_RESET = {
    "lif": lambda: nn.LIF(0.8, 1.25),
    "no memory": lambda: nn.LIF(0.0),
    "no leak": lambda: nn.LIF(1.0),
    "by channel": lambda: nn.LIF(BY_CHANNEL, BY_CHANNEL[::-1], surrogate="triangle"),
    "current": lambda: nn.CubaLIF(0.8, current_decay=0.6),
    "current and no leak": lambda: nn.CubaLIF(1.0, current_decay=0.5),
}
SUBTRACTING = {
    "subtract": lambda: nn.LIF(0.8, reset="subtract"),
    "subtract and no leak": lambda: nn.LIF(1.0, reset="subtract"),
    "another drop": lambda: nn.LIF(BY_CHANNEL, reset="subtract", reset_drop=0.6),
    "subtract from current": lambda: nn.CubaLIF(0.8, current_decay=0.6, reset="subtract"),
}
NEURONS = ZERO_RESET | SUBTRACTING
READOUTS = {
    "leaky": lambda: nn.LeakyReadout(0.8),
    "summing": lambda: nn.LeakyReadout(1.0),
    "current": lambda: nn.LeakyReadout(0.8, current_decay=0.5),
}


def each(options):
    """Arguments for `parametrize`, from a table of functions."""
    return {"argnames": "make", "argvalues": options.values(), "ids": options}
