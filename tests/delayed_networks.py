"""Small networks with delays, in the two forms that `snn` takes, and input that makes them fire."""

import torch

from spiking import nn
from spiking.nn import Network
from spiking.nn.normalise import normalised_weights

STEPS = 24


def _dense(steps, inputs, outputs, decay):
    weights = nn.Linear(len(steps) * inputs, outputs, bias=False)
    return nn.Dropout(0.1), nn.Delay(steps), weights, nn.LIF(decay, learn_decay=True)


def _dense_layers():
    hidden = *_dense([0, 1, 2], 24, 18, 0.6), *_dense([0, 3, 6], 18, 21, 0.7)
    return (2, 1, 12), (nn.Flatten(), *hidden, *_dense([0, 8, 4], 21, 6, 0.8))


def _convolutional_layers():
    return (2, 6, 8), (
        nn.Delay([0, 1, 2]),
        nn.Conv2d(6, 4, 3, 1, 1, bias=False),
        nn.LIF(0.5, learn_decay=True),
        nn.Dropout(0.1),
        nn.Conv2d(4, 5, 3, 2, 1, bias=False),
        nn.LIF(0.6, learn_decay=True),
        nn.Flatten(),
        *_dense([0, 2, 4], 60, 17, 0.7),
        *_dense([1, 9], 17, 6, 0.8),
    )


FORMS = {"dense": _dense_layers, "convolutional": _convolutional_layers}


def delayed_module(form):
    """A module that is evaluating, and a batch of counts for it."""
    torch.manual_seed(0)
    shape, layers = FORMS[form]()
    module, x = nn.Sequential(*layers), torch.poisson(torch.full((3, STEPS, *shape), 0.5))
    with normalised_weights(module, x):
        return module.eval(), x


def delayed_network(form):
    module, x = delayed_module(form)
    return Network.from_module(module, x.shape[2:], 1000, STEPS), x
