from collections import OrderedDict

import pytest
import torch
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch.nn import Sequential

from spiking import SpikingError, nn
from spiking.interop import from_spikingjelly
from tests.spiking.interop.networks import (
    SHAPE,
    TIMING,
    assert_same,
    counts,
    each,
    layers_around,
    lively,
    run_hidden,
    run_ours,
)

THEIRS = {
    "if": neuron.IFNode,
    "if, soft": lambda: neuron.IFNode(0.75, None),
    "if, resting low": lambda: neuron.IFNode(v_reset=-0.5),
    "lif": lambda: neuron.LIFNode(3.0),
    "lif, whole input": lambda: neuron.LIFNode(3.0, decay_input=False),
    "lif, soft": lambda: neuron.LIFNode(v_reset=None),
    "lif, resting high": lambda: neuron.LIFNode(v_reset=0.25),
    "parametric": lambda: neuron.ParametricLIFNode(2.5),
    "parametric, soft": lambda: neuron.ParametricLIFNode(2.5, False, v_reset=None),
}


def run_theirs(module, x):
    functional.reset_net(module)
    if any(getattr(one, "step_mode", "") == "m" for one in module.modules()):
        return module(x.transpose(0, 1)).transpose(0, 1)
    return run_hidden(module, x)


def assert_imports(*layers, mode=None):
    theirs, x = lively(Sequential(*layers), 0.8), counts()
    if mode:
        functional.set_step_mode(theirs, mode)
    assert_same(run_ours(from_spikingjelly(theirs, SHAPE, **TIMING), x), run_theirs(theirs, x))


@pytest.mark.parametrize("mode", "sm")
@pytest.mark.parametrize(**each(THEIRS))
def test_their_neurons_fire_the_same_here(make, mode):
    assert_imports(*layers_around(make(), neuron.LIFNode(), kinds=layer), mode=mode)


@pytest.mark.parametrize("name", ["if", "if, soft", "lif", "lif, soft"])
def test_they_fire_exactly_at_the_threshold(name):
    assert_imports(THEIRS[name]())  # whole counts often land on it


def test_containers_norms_pooling_dropout_and_delays_come_in():
    block = layer.SeqToANNContainer(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4))
    first = block, neuron.IFNode(step_mode="m"), layer.Delay(2, "m"), layer.Dropout2d(0.5, "m")
    pooled = layer.Conv2d(4, 9, 1), layer.BatchNorm2d(9), layer.AdaptiveAvgPool2d((2, 3))
    head = neuron.LIFNode(), layer.MaxPool2d(2), layer.Flatten(), layer.VotingLayer(2)
    rest = layer.MultiStepContainer(*pooled, *head)
    assert_imports(*first, rest, layer.Linear(4, 5), layer.BatchNorm1d(5, step_mode="m"))


@pytest.mark.parametrize(
    "inner", [neuron.LIFNode, lambda: Sequential(torch.nn.Linear(6, 6), neuron.LIFNode())]
)
def test_a_linear_recurrent_container_becomes_a_loop(inner):
    loop = layer.LinearRecurrentContainer(inner(), 6, 6)
    assert_imports(layer.Flatten(), layer.Linear(96, 6), loop)


def test_a_last_voting_layer_is_left_to_the_model_and_the_surrogate_is_kept():
    neurons = neuron.IFNode(surrogate_function=surrogate.ATan(3.0))
    theirs, x = Sequential(neurons, layer.VotingLayer(3)), counts(shape=(6,))
    network = from_spikingjelly(theirs, (6,), **TIMING)
    assert_same(run_ours(network, x).unflatten(2, (2, 3)).mean(3), run_theirs(theirs, x))
    assert network.layers["0"].surrogate == nn.Surrogate("atan", 3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (neuron.QIFNode, "QIFNode"),
        (lambda: neuron.IFNode(surrogate_function=surrogate.ATan(spiking=False)), "surrogate"),
        (lambda: Sequential(*[neuron.IFNode()] * 2), "used twice"),
        (lambda: layer.LinearRecurrentContainer(torch.nn.Linear(3, 2), 3, 2), "same shape"),
        (lambda: layer.AdaptiveAvgPool2d(2), "square blocks"),
    ],
)
def test_other_equations_are_refused_by_name(make, cause):
    with pytest.raises(SpikingError, match=f"'odd.*{cause}"):
        from_spikingjelly(Sequential(OrderedDict(odd=make())), (3,), **TIMING)
