from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spiking import SpikingError, nn
from spiking.nn import Network
from tests.spiking.interop.networks import (
    NEURONS,
    SHAPE,
    TIMING,
    assert_same,
    counts,
    each,
    layers_around,
    lively,
)


def assert_round_trip(*layers):
    module, x = lively(nn.Sequential(*layers)), counts()
    network = Network.from_module(module, SHAPE, **TIMING)
    assert_same(network.to_module()(x)[0], module(x)[0])
    return network


@pytest.mark.parametrize(**each(NEURONS))
def test_each_neuron_survives_a_round_trip(make):
    assert_round_trip(*layers_around(make(), nn.LeakyReadout(learn_decay=True), kinds=nn))


def test_norms_are_folded_in_and_dropout_is_left_out():
    block = nn.Sequential(torch.nn.Conv2d(2, 4, 3, padding="same", bias=False), nn.BatchNorm2d(4))
    dense = nn.Flatten(), nn.Dropout(), nn.Linear(48, 5), torch.nn.BatchNorm1d(5)
    network = assert_round_trip(block, nn.MaxPool2d(2), nn.LIF(), *dense)
    assert network.shapes() == {
        "0_0": (4, 6, 8),
        "1": (4, 3, 4),
        "2": (4, 3, 4),
        "3": (48,),
        "5": (5,),
    }


def test_no_layer_is_lost_to_a_repeated_object_or_name():
    shared = nn.LIF(1.0)
    named = OrderedDict(a_b=nn.LeakyReadout(), a=nn.Sequential(OrderedDict(b=shared)), c=shared)
    assert len(assert_round_trip(named).layers) == 3


@given(st.data())
def test_shapes_are_those_that_torch_gives(data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    shape = 4, *pair(13, 20)
    convolution = torch.nn.Conv2d(4, 6, pair(1, 4), pair(1, 3), pair(0, 3), pair(1, 2), groups=2)
    module = torch.nn.Sequential(convolution, torch.nn.AvgPool2d(data.draw(st.integers(2, 3))))
    shapes = Network.from_module(module, shape, **TIMING).shapes()
    assert shapes["1"] == module(torch.zeros(shape)).shape


def test_converting_shares_no_memory_and_draws_no_random_numbers():
    dense = nn.Linear(2, 2)
    network, draws = Network.from_module(dense, (2,), **TIMING), torch.get_rng_state()
    for module in (dense, network.to_module()[0]):
        module.weight.data.zero_()
    assert np.all(network.layers["0"].weight)
    assert torch.equal(torch.get_rng_state(), draws)


class Doubled(torch.nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.ReLU(),
        Doubled(2, 2, 1),
        nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(2, 2, 2, padding="same"),
        nn.AvgPool2d(3, stride=2),
        nn.MaxPool2d(3, stride=2),
        nn.MaxPool2d(2, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Flatten(2),
        nn.BatchNorm2d(2),
        nn.Conv2d(3, 2, 1),
        nn.Conv2d(2, 2, 7),
        nn.Linear(8, 2),
        nn.LIF([0.5] * 3),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_that_cannot_be_described_or_does_not_fit_is_refused_by_name(layer):
    with pytest.raises(SpikingError, match="'odd'"):
        Network.from_module(nn.Sequential(OrderedDict(lif=nn.LIF(), odd=layer)), SHAPE, **TIMING)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((nn.Dropout(), (2,), 1, 1), "at least one layer"),
        ((nn.LIF(), (1, 2, 6, 8), 1, 1), "one step of one sample"),
        ((nn.LIF(), (2,), 0.001, 1), "step_us must be a whole number"),
        ((nn.LIF(), (2,), 1, 0), "steps must be"),
    ],
)
def test_a_network_needs_layers_a_shape_and_a_time_step(arguments, message):
    with pytest.raises(SpikingError, match=message):
        Network.from_module(*arguments)
