from collections import OrderedDict
from functools import partial

import pytest
import snntorch
import torch
from snntorch import surrogate, utils

from spiking import SpikingError, nn
from spiking.interop import from_snntorch, to_snntorch
from tests.spiking.interop.networks import (
    BY_CHANNEL,
    NEURONS,
    READOUTS,
    SHAPE,
    TIMING,
    assert_same,
    counts,
    each,
    layers_around,
    lively,
    our_network,
    run_hidden,
    run_ours,
)

Leaky = partial(snntorch.Leaky, init_hidden=True)
Synaptic = partial(snntorch.Synaptic, init_hidden=True)
RLeaky = partial(snntorch.RLeaky, init_hidden=True)
RSynaptic = partial(snntorch.RSynaptic, init_hidden=True)
CHANNELS = torch.tensor(BY_CHANNEL).view(4, 1, 1)
THEIRS = {
    "default": lambda: Leaky(0.8),
    "no memory": lambda: Leaky(0.0),
    "learned past one": lambda: Leaky(1.2, learn_beta=True, learn_threshold=True),
    "by channel": lambda: Leaky(CHANNELS, threshold=CHANNELS.flip(0)),
    "zero": lambda: Leaky(0.8, reset_mechanism="zero"),
    "zero at once": lambda: Leaky(0.8, reset_mechanism="zero", reset_delay=False),
    "no reset": lambda: Leaky(0.8, reset_mechanism="none"),
    "other surrogate": lambda: Leaky(0.8, spike_grad=surrogate.straight_through_estimator()),
    "subtract at once": lambda: Leaky(CHANNELS, reset_delay=False),
    "synaptic at once": lambda: Synaptic(0.6, 0.8, reset_delay=False),
    "recurrent": lambda: RLeaky(0.8, conv2d_channels=4, kernel_size=3),
    "recurrent at once": lambda: RLeaky(0.8, V=-CHANNELS, all_to_all=False, reset_delay=False),
    "recurrent synaptic": lambda: RSynaptic(0.6, 0.8, V=-0.7, all_to_all=False),
    "synaptic": lambda: Synaptic(0.6, 0.8),
    "synaptic zero": lambda: Synaptic(0.6, 0.8, reset_mechanism="zero", reset_delay=False),
}


def assert_imports(*layers, place=0):
    theirs, x = lively(torch.nn.Sequential(*layers)), counts()
    assert_same(run_ours(from_snntorch(theirs, SHAPE, **TIMING), x), run_hidden(theirs, x, place))


@pytest.mark.parametrize(**each(THEIRS))
def test_their_neurons_fire_the_same_here(make):
    assert_imports(*layers_around(make(), Leaky(0.5, output=True)))


def test_nested_layers_with_norms_dropout_and_max_pooling_come_in():
    block = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4))
    head = torch.nn.Flatten(), torch.nn.Linear(24, 6, bias=False), torch.nn.BatchNorm1d(6)
    assert_imports(
        block, torch.nn.MaxPool2d(2), Leaky(0.9), torch.nn.Dropout2d(), *head, Leaky(0.9)
    )


@pytest.mark.parametrize("kind", [Leaky, partial(Synaptic, 0.5)])
def test_last_neurons_that_never_reset_come_in_as_a_readout(kind):
    readout = kind(0.9, reset_mechanism="none", output=True)
    assert_imports(*layers_around(Leaky(0.8), readout), place=-1)


@pytest.mark.parametrize(**each(NEURONS))
def test_our_neurons_fire_the_same_there_and_back_again(make):
    network, x = our_network(make(), pool=nn.MaxPool2d(2)), counts()
    theirs, expected = to_snntorch(network), run_ours(network, x)
    assert_same(run_hidden(theirs, x), expected)
    utils.reset(theirs)
    assert_same(run_hidden(theirs, x), expected)
    assert_same(run_ours(from_snntorch(theirs, SHAPE, **TIMING), x), expected)


@pytest.mark.parametrize(**each(READOUTS))
def test_our_readout_is_their_last_voltage(make):
    network, x = our_network(nn.LIF(), make()), counts()
    assert_same(run_hidden(to_snntorch(network), x, place=-1), run_ours(network, x))


def test_their_own_network_goes_back_as_it_came():
    theirs = torch.nn.Sequential(Leaky(0.9, 0.7, spike_grad=surrogate.fast_sigmoid(10)))
    network = from_snntorch(theirs, (3,), **TIMING)
    assert network.layers["0"].surrogate == nn.Surrogate("fast_sigmoid", 10)
    (back,) = to_snntorch(network)
    assert (back.beta, back.threshold) == (theirs[0].beta, theirs[0].threshold)
    assert back.spike_grad.__module__ == "snntorch.surrogate"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Synaptic(0.5, 0.8, reset_mechanism="zero"), "delayed reset"),
        (lambda: Leaky(0.8, graded_spikes_factor=2.0), "graded"),
        (lambda: Leaky(0.8, state_quant=torch.round), "state_quant"),
        (lambda: Leaky(0.8, -1.0), "below zero"),
        (lambda: Leaky(0.8, spike_grad=torch.sigmoid), "spike_grad"),
        (lambda: Leaky(torch.linspace(0, 1, 8)), "all over a channel"),
        (lambda: Leaky(torch.ones(5)), "does not fit"),
        (lambda: RLeaky(0.8, all_to_all=False, reset_mechanism="zero"), "delayed reset"),
        (lambda: RSynaptic(0.5, 0.8, all_to_all=False, reset_delay=False), "reset_delay=False"),
        (lambda: snntorch.Lapicque(0.8), "Lapicque"),
    ],
)
def test_other_equations_are_refused_by_name(make, cause):
    with pytest.raises(SpikingError, match=f"'odd'.*{cause}"):
        from_snntorch(torch.nn.Sequential(OrderedDict(odd=make())), SHAPE, **TIMING)


def test_neurons_that_keep_one_voltage_for_two_places_are_refused():
    shared, dense = Leaky(0.8), torch.nn.Linear(3, 3)
    with pytest.raises(SpikingError, match=r"'3'.*used twice"):
        from_snntorch(torch.nn.Sequential(dense, shared, dense, shared), (3,), **TIMING)


def test_a_readout_in_the_middle_does_not_go_out():
    with pytest.raises(SpikingError, match=r"'1'.*must come last"):
        to_snntorch(our_network(nn.LeakyReadout()))
