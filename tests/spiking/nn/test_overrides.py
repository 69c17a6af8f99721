"""Fusion and `Recurrent` never bypass code that a user has attached to a layer."""

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrize

from spiking import nn
from spiking.nn.fusion import chain_from
from spiking.nn.operations import counting

ONE = torch.ones(1, 1, 1, 1, 1)


def convolution(kind=nn.Conv2d):
    layer = kind(1, 1, 1, bias=False)
    layer.weight.data.fill_(3)
    return layer


def output_of(layer):
    return nn.Sequential(layer, nn.LeakyReadout())(ONE)[0].item()


class InnerOverride(nn.Conv2d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, 2 * weight, bias)


class TorchOverride(torch.nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


class OverrideInBase(nn.Conv2d, TorchOverride):
    pass


class CallOverride(nn.Conv2d):
    def __call__(self, x, state=None):
        return super().__call__(2 * x, state)


@pytest.mark.parametrize("kind", [InnerOverride, TorchOverride, OverrideInBase, CallOverride])
def test_a_subclass_runs_its_override(kind):
    assert output_of(convolution(kind)) == 6


def test_a_method_replaced_on_the_instance_runs():
    first, second = convolution(), convolution()
    first.forward = lambda x, state=None: (7 * x, None)
    second._conv_forward = lambda x, weight, bias: 8 * x
    assert (output_of(first), output_of(second)) == (7, 8)


def test_a_global_hook_runs():
    layer = convolution()
    with register_module_forward_hook(lambda one, _, y: (2 * y[0], None) if one is layer else None):
        assert output_of(layer) == 6


@pytest.mark.parametrize("following", [nn.LeakyReadout, torch.nn.ReLU])
def test_a_parametrization_runs_once(following):
    class Counter(torch.nn.Module):
        calls = 0

        def forward(self, weight):
            self.calls += 1
            return 2 * weight

    layer = parametrize.register_parametrization(convolution(), "weight", counter := Counter())
    counter.calls = 0
    assert (nn.Sequential(layer, following())(ONE)[0].item(), counter.calls) == (6, 1)


def test_a_subclass_that_changes_only_the_initialisation_is_still_fused():
    class Zeroed(nn.Conv2d):
        def reset_parameters(self):
            self.weight.data.zero_()

    assert chain_from([Zeroed(1, 1, 1), nn.LIF()], 0, has_pixels=True).end == 2


class Inverted(nn.LIF):
    def forward(self, x, state=None):
        return super().forward(-x, state)


def hooked_lif():
    neurons = nn.LIF()
    neurons.register_forward_pre_hook(lambda _, inputs: (-inputs[0], *inputs[1:]))
    return neurons


@pytest.mark.parametrize("make_neurons", [Inverted, hooked_lif])
def test_recurrent_runs_its_neurons_own_code_and_counts_their_spikes_once(make_neurons):
    loop = nn.Recurrent(make_neurons(), nn.Linear(1, 1, bias=False))
    loop.feedback.weight.data.fill_(2)
    # A spike cancels the next input of -2. Without the inversion nothing would fire.
    x = torch.full((1, 4, 1), -2.0)
    spikes, state = loop(x)
    assert spikes.flatten().tolist() == [1, 0, 1, 0]
    assert nn.firing_rates(state)[0].item() == 0.5
    with counting(loop) as totals:
        loop(x)
    assert (totals.spikes, totals.neuron_steps) == ({"": 2}, {"": 4})
