"""A neuron that is written as one step gives the results of that step in a plain loop."""

import copy
import pickle
import random
import warnings

import msgspec
import numpy as np
import pytest
import torch

from spiking import SpikingError, nn
from spiking.nn.operations import counting
from spiking.nn.steppers import KernelStepper, stepper_for
from spiking.nn.stored import Definition, StoredNeuron
from tests.adaptive import Adaptive
from tests.spiking.nn.agreement import (
    assert_agrees_with_plain_torch,
    assert_second_derivatives_agree,
    with_exact_weights,
)
from tests.spiking.nn.random_steps import RandomNeuron


def neuron_of(step, variables=("v",)):
    return type("Made", (nn.Neuron,), {"variables": variables, "step": step})()


def sparse_counts(*shape):
    return (torch.rand(shape) < 0.1) * torch.randint(1, 4, shape).float()


def stored(neuron):
    text = msgspec.json.encode(Definition.of(neuron))
    return StoredNeuron(msgspec.json.decode(text, type=Definition))


@pytest.fixture(autouse=True)
def no_fallback(dirty_memory):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def test_an_adaptive_neuron_has_its_hand_computed_trace():
    spikes, state = Adaptive()(torch.tensor([1.1, 1.1, 1.1, 0.0]).view(1, 4, 1))
    # The first spike raises the threshold to 1.2, which only the sum of two inputs passes.
    assert spikes.flatten().tolist() == [1, 0, 1, 0]
    assert (state.v.item(), state.a.item(), state.rate.item()) == pytest.approx((0, 1.629, 0.5))
    assert pickle.loads(pickle.dumps(state)).a == state.a


@pytest.mark.parametrize("seed", range(60))
def test_a_random_step_matches_plain_torch(seed):
    channels = (5, 16, 35)[seed % 3 - seed % 2]
    neurons = RandomNeuron(seed, channels)
    layers = [nn.Conv2d(2, channels, 3, 2, bias=seed % 4 == 0), neurons, nn.AvgPool2d(2)]
    network = with_exact_weights(nn.Sequential(*layers[: 2 + (seed % 5 == 0)]))
    x = sparse_counts(2, 5, 2, 9, 11)
    x[..., :5] = 0
    for from_rest_only in (False, True):
        assert_agrees_with_plain_torch(network, x, from_rest_only)


@pytest.mark.parametrize("seed", range(8))
def test_a_stored_neuron_is_the_same_neuron(seed):
    original, x = RandomNeuron(seed, 3), torch.randint(-4, 9, (2, 4, 3, 2, 3)) / 4
    twin = stored(original)
    torch.testing.assert_close(twin.state_dict(), original.state_dict())
    torch.testing.assert_close(assert_agrees_with_plain_torch(twin, x), original(x)[0])
    gradients = (torch.autograd.grad(n(x)[0].sum(), n.by_channel) for n in (twin, original))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("nodes", [[("system", 0)], [("tensor", "__class__")], [("add", 0, 7)]])
def test_a_stored_step_can_only_compute(nodes):
    with pytest.raises(SpikingError, match="not valid"):
        StoredNeuron(Definition("Odd", (), None, (("input", 0), *nodes), (1,), {}))


@pytest.mark.parametrize("function", [torch.exp, torch.tanh, torch.sigmoid])
def test_the_smooth_functions_are_accurate_everywhere(function):
    sizes = torch.cat([torch.logspace(-8, 3, 2000), torch.tensor([0, torch.inf, torch.nan])])
    x = torch.cat([sizes, -sizes]).view(1, 1, -1)
    output, _ = neuron_of(lambda _, x: function(x), ())(x)
    torch.testing.assert_close(output, function(x), rtol=1e-6, atol=1e-37, equal_nan=True)


def test_second_derivatives_pass_through_a_users_neuron():
    layers = nn.Linear(4, 6), nn.Recurrent(Adaptive(), nn.Linear(6, 6)), nn.Linear(6, 2)
    assert_second_derivatives_agree(with_exact_weights(nn.Sequential(*layers)), torch.rand(2, 5, 4))


def rolled(self, x, v):
    v = 0.5 * v + x.roll(1, 1)
    return self.fire(v - 1), v


def branching(self, x, v):
    return self.fire(x - 1), v + x if x.sum() > 0 else v


def noisy(self, x, v):
    return self.fire(x + 0 * torch.randn(1) - 1), v + x


def counting_calls(self, x, v):
    self.calls = getattr(self, "calls", 0) + 1
    return self.fire(x - 1), v + x


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x > 1).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


@pytest.mark.parametrize(
    ("step", "operation"),
    [
        (rolled, "roll"),
        (branching, "sum"),
        (noisy, "randn"),
        (lambda self, x, v: (self.fire(x - 1), v + x + 1e-9 * random.random()), "changes"),
        (counting_calls, "self.calls"),
        (lambda self, x, v: (self.fire(x.sin()), v + x), "sin"),
        (lambda self, x, v: (Halved.apply(x), v + x), "autograd.Function"),
        (lambda self, x, v: (self.fire(x - x.max(1, True)[0] + 0.1), v + x), "max"),
    ],
)
def test_an_untraceable_step_runs_in_plain_torch_with_one_warning(step, operation):
    odd = neuron_of(step)
    layers = (
        nn.Conv2d(2, 3, 1),
        nn.LIF(),
        nn.Conv2d(3, 4, 1),
        odd,
        copy.deepcopy(odd),
        nn.LIF(0, 0.5),
    )
    with pytest.warns(UserWarning, match=f"Made uses .*{operation}") as caught:
        spikes = assert_agrees_with_plain_torch(
            with_exact_weights(nn.Sequential(*layers)), 3 * sparse_counts(2, 4, 2, 5, 6)
        )
    assert len(caught) == 1 and spikes.shape == (2, 4, 4, 5, 6)


def test_a_step_that_assigns_a_buffer_does_so_at_every_step():
    def step(self, x):
        self.calls = self.calls + 1
        return x + self.calls

    neurons = neuron_of(step, ())
    neurons.register_buffer("calls", torch.zeros(1))
    with pytest.warns(UserWarning, match="self.calls"):
        assert neurons(torch.zeros(1, 3, 1))[0].flatten().tolist() == [1, 2, 3]


def test_a_step_may_work_in_place():
    def step(self, x, v):
        v = v * 0.5
        v += x
        spike = self.fire(v - 1)
        return spike, v.clone().sub_(spike).clamp_(min=-0.25)

    x = torch.randint(-4, 9, (2, 6, 3)) / 4
    assert assert_agrees_with_plain_torch(neuron_of(step), x).any()


def test_a_changed_number_takes_effect_in_the_next_call():
    schedule = {"threshold": 2.0}
    neurons = neuron_of(lambda self, x: self.fire(x - schedule["threshold"]), ())
    built_in, x = nn.LIF(0.0, 1.25), torch.full((1, 1, 1), 1.5, requires_grad=True)
    assert not neurons(x)[0] and built_in(x)[0]
    schedule["threshold"], built_in.surrogate = 0.5, nn.Surrogate("triangle")
    assert neurons(x)[0] and torch.autograd.grad(built_in(x)[0], x)[0] == 0.75


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1), (1, 3, 1, 1)])
def test_a_parameter_is_by_channel_in_any_of_its_usual_shapes(shape):
    neurons = neuron_of(lambda self, x: x * self.gain, ())
    neurons.gain = torch.nn.Parameter(torch.tensor([1.0, 2, 3]).view(shape))
    output = assert_agrees_with_plain_torch(neurons, torch.ones(1, 1, 3, 3, 3))
    assert output[0, 0].mean((1, 2)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [(3, 5), (3, 2, 4, 5)])
@pytest.mark.parametrize("decay", [0.5, [0.5, 0.25, 1.0]])
def test_a_step_may_have_any_shape(shape, decay):
    network = with_exact_weights(nn.Sequential(nn.Linear(5, 5), nn.LIF(decay, learn_decay=False)))
    spikes = assert_agrees_with_plain_torch(network, torch.randint(0, 3, (2, 4, *shape)).float())
    assert spikes.shape == (2, 4, *shape) and spikes.any()


def test_only_neurons_that_fire_have_a_rate_and_it_is_never_negative():
    ternary = neuron_of(lambda self, x: self.fire(x - 1) - self.fire(-x - 1), ())
    readout = neuron_of(lambda self, x, v: (v + x, v + x))
    network, x = nn.Sequential(ternary, readout), torch.tensor([-2.0, -2, 0, 2]).view(1, 4, 1)
    assert nn.firing_rates(network(x)[1]) == [0.75]
    with counting(network) as totals:
        network(x)
    assert totals.spikes == {"0": 3}


def test_a_neuron_that_leaves_rest_by_itself_is_not_skipped():
    pacemaker = neuron_of(lambda self, x, v: (self.fire(v - 1), (v + x + 0.75) * (v <= 1)))
    with torch.no_grad():
        spikes, _ = nn.Sequential(nn.Conv2d(2, 3, 1, bias=False), pacemaker)(
            torch.zeros(1, 4, 2, 2, 2)
        )
    assert spikes.mean((0, 2, 3, 4)).tolist() == [0, 0, 1, 0]


def test_a_users_neuron_streams_on_the_kernel():
    layers = nn.Linear(6, 9), Adaptive(), nn.Linear(9, 5), nn.Recurrent(Adaptive(), nn.Linear(5, 5))
    network, x = with_exact_weights(nn.Sequential(*layers)), torch.randint(0, 3, (1, 12, 6))
    stepper = stepper_for(network, (6,))
    steps = np.stack([stepper.step(now).copy() for now in x[0].numpy()])
    with nn.plain_torch(), torch.no_grad():
        np.testing.assert_array_equal(steps, network(x)[0][0])
    assert isinstance(stepper, KernelStepper) and steps.any()
    assert list(stepper.firing()) == ["1", "3"]


@pytest.mark.parametrize(
    ("step", "variables", "message"),
    [
        (lambda self, x, v: x, ("v",), "must return 2 tensors"),
        (lambda self, x, v: (x, v), "v", "tuple of different names"),
        (lambda self, x, v: (x, v), ("rate",), "other than 'rate'"),
    ],
)
def test_a_malformed_neuron_is_explained(step, variables, message):
    with pytest.raises(SpikingError, match=message):
        neuron_of(step, variables)(torch.ones(1, 1, 1))
