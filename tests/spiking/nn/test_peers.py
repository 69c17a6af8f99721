"""Our kernels' spikes and gradients against those of snnTorch, Norse and SpikingJelly."""

import pytest
import snntorch
import torch
from norse import torch as norse
from snntorch import surrogate
from spikingjelly.activation_based import neuron
from spikingjelly.activation_based import surrogate as jelly_surrogate

from spiking import nn
from tests.spiking.interop.networks import (
    counts,
    layers_around,
    lively,
    run_hidden,
    run_with_state,
)


class NorseLIF(torch.nn.Module):
    """Norse's LIFBoxCell with its input gain undone, and no gradient through its reset."""

    def __init__(self):
        super().__init__()
        constants = norse.LIFBoxParameters(
            tau_mem_inv=torch.tensor(0.25), reset_method=lambda z, v, *_: v * (1 - z.detach())
        )
        self.cell, self.state = norse.LIFBoxCell(constants, dt=1), None

    def forward(self, x):
        spikes, self.state = self.cell(4 * x, self.state)
        return spikes


class Quarter(torch.nn.Module):
    """Norse's input gain."""

    def forward(self, x):
        return x / 4


DELAYED = {"reset": "subtract", "reset_drop": 1 / 0.75}
SUPERSPIKE = nn.Surrogate("fast_sigmoid", 1)
PAIRS = {
    "snntorch": (lambda: nn.LIF(0.75, **DELAYED), lambda: snntorch.Leaky(0.75, init_hidden=True)),
    "snntorch zero": (
        lambda: nn.LIF(0.75, surrogate="fast_sigmoid"),
        lambda: snntorch.Leaky(
            0.75, spike_grad=surrogate.fast_sigmoid(), reset_mechanism="zero", init_hidden=True
        ),
    ),
    "snntorch synaptic": (
        lambda: nn.CubaLIF(0.75, current_decay=0.25, surrogate="sigmoid", **DELAYED),
        lambda: snntorch.Synaptic(0.25, 0.75, spike_grad=surrogate.sigmoid(4), init_hidden=True),
    ),
    "norse": (lambda: nn.LIF(0.75, surrogate=SUPERSPIKE), NorseLIF),
    "spikingjelly": (
        lambda: nn.LIF(0.75, surrogate="sigmoid"),
        lambda: neuron.LIFNode(4.0, decay_input=False, detach_reset=True),
    ),
    "spikingjelly subtract": (
        lambda: nn.LIF(1.0, reset="subtract"),
        lambda: neuron.IFNode(1.0, None, jelly_surrogate.ATan(), detach_reset=True),
    ),
}


def assert_same_spikes_and_gradients(ours, theirs, our_inputs, their_inputs):
    assert 0 < theirs.mean() < 1
    assert torch.equal(ours, theirs)
    direction = torch.randn(ours.shape)
    got = torch.autograd.grad(ours, our_inputs, direction)
    expected = torch.autograd.grad(theirs, their_inputs, direction)
    for gradient, wanted in zip(got, expected, strict=True):
        assert wanted.any()
        torch.testing.assert_close(gradient, wanted, rtol=1e-3, atol=1e-4 * wanted.abs().max())


@pytest.mark.parametrize(("our_neurons", "their_neurons"), PAIRS.values(), ids=PAIRS)
def test_a_convolutional_network(our_neurons, their_neurons):
    ours = lively(nn.Sequential(*layers_around(our_neurons(), our_neurons(), kinds=nn)))
    theirs = torch.nn.Sequential(*layers_around(their_neurons(), their_neurons()))
    for place in (0, 4):
        theirs[place].load_state_dict(ours[place].state_dict())
    x = counts().requires_grad_()
    inputs = [x, *ours.parameters()], [x, *theirs.parameters()]
    assert_same_spikes_and_gradients(ours(x)[0], run_hidden(theirs, x), *inputs)


def test_a_learned_decay_and_threshold():
    dense, x = lively(torch.nn.Linear(9, 5)), counts(shape=(9,))
    ours = nn.LIF([0.75] * 5, learn_decay=True, learn_threshold=True)
    theirs = snntorch.Leaky(
        0.75, [1.0], reset_mechanism="zero", learn_threshold=True, init_hidden=True
    )
    theirs.beta = ours.decay.value
    assert_same_spikes_and_gradients(
        nn.Sequential(dense, ours)(x)[0],
        run_hidden(torch.nn.Sequential(dense, theirs), x),
        [ours.decay.logit, ours.threshold],
        [ours.decay.logit, theirs.threshold],
    )


def test_norses_recurrent_cell():
    torch.manual_seed(0)
    leaks = norse.LIFParameters(torch.tensor(0.5), torch.tensor(0.25))
    theirs, x = norse.LIFRecurrentCell(9, 5, leaks, autapses=True, dt=1), counts(shape=(9,))
    dense, feedback = nn.Linear(9, 5, bias=False), nn.Linear(5, 5, bias=False)
    dense.weight, feedback.weight = theirs.parameters()
    neurons = nn.CubaLIF(0.75, current_decay=0.5, surrogate=SUPERSPIKE)
    ours = nn.Sequential(
        dense, Quarter(), nn.Recurrent(neurons, nn.Sequential(feedback, Quarter()))
    )
    weights = list(theirs.parameters())
    assert_same_spikes_and_gradients(ours(x)[0], run_with_state(theirs, x), weights, weights)
