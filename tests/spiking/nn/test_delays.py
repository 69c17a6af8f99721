import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spiking import SpikingError, nn
from spiking.nn import parts
from spiking.nn.operations import counting, watching_spikes
from spiking.nn.steppers import KernelStepper, ModuleStepper, stepper_for
from tests.delayed_networks import FORMS, STEPS, delayed_module, delayed_network

RAMP = torch.tensor([[[1.0, 10], [2, 20], [3, 30], [4, 40]]])


def test_copies_are_late_and_side_by_side():
    output, state = nn.Delay([2, 0])(RAMP)
    assert output.tolist() == [[[0, 0, 1, 10], [0, 0, 2, 20], [1, 10, 3, 30], [2, 20, 4, 40]]]
    assert state.tolist() == [[[3, 30], [4, 40]]]


def test_copies_of_an_image_are_further_channels():
    x = torch.arange(1.0, 25).view(1, 2, 2, 2, 3)
    output, _ = nn.Delay([0, 1, 5])(x)
    assert output.shape == (1, 2, 6, 2, 3)
    assert output[0, :, :, 1, 0].tolist() == [[4, 10, 0, 0, 0, 0], [16, 22, 4, 10, 0, 0]]


def test_a_gradient_comes_from_each_copy_that_is_within_the_call():
    x = RAMP.clone().requires_grad_()
    (nn.Delay([0, 1, 3])(x)[0] * torch.tensor([1, 2, 10, 20, 100, 200])).sum().backward()
    assert x.grad.tolist() == [[[111, 222], [11, 22], [11, 22], [1, 2]]]


def test_first_and_second_derivatives_pass_through_the_state():
    x, state = (torch.rand(2, n, 2, 1, 3, dtype=float, requires_grad=True) for n in (2, 3))
    assert torch.autograd.gradcheck(nn.Delay([3, 0, 1]), (x, state))
    assert torch.autograd.gradgradcheck(nn.Delay([3, 0, 1]), (x, state))


@given(st.lists(st.integers(0, 12), min_size=1, max_size=4), st.integers(1, 9))
def test_any_cut_in_time_gives_the_shifted_input(steps, length):
    x, layer, state, outputs = torch.arange(1.0, 55).view(2, 9, 3), nn.Delay(steps), None, []
    for part in x.split(length, 1):
        output, state = layer(part, state)
        outputs.append(output)
    shifted = [np.pad(x, ((0, 0), (step, 0), (0, 0)))[:, :9] for step in steps]
    np.testing.assert_array_equal(torch.cat(outputs, 1), np.concatenate(shifted, 2))


@pytest.mark.filterwarnings("ignore")
def test_it_can_be_traced():
    traced = torch.jit.trace(nn.Delay([1]), torch.zeros_like(RAMP))
    assert traced(RAMP)[0].tolist() == [[[0, 0], [1, 10], [2, 20], [3, 30]]]


@pytest.mark.parametrize("steps", [[], [-1], [0.5]])
def test_delays_are_whole_steps(steps):
    with pytest.raises(SpikingError, match="whole numbers of steps"):
        nn.Delay(steps)


def test_the_state_of_another_delay_is_refused():
    with pytest.raises(SpikingError, match="state"):
        nn.Delay([1])(RAMP, nn.Delay([2])(RAMP)[1])


def test_only_copies_that_have_arrived_count_as_operations():
    module = nn.Sequential(nn.Delay([0, 2]), nn.Linear(4, 3), nn.LIF())
    # The early spike reaches 3 weights twice, and the late one once. So does the count of 2.
    x = torch.tensor([[[1.0, 0], [0, 0], [0, 0], [0, 1], [2, 0]]])
    with counting(module) as counts:
        module(x)
    assert (counts.accumulates, counts.multiply_accumulates) == (9, 3)
    assert counts.neuron_steps == {"2": 15}


@pytest.mark.parametrize("form", FORMS)
def test_the_kernels_train_as_plain_torch_does_with_dropout_and_learned_decays(form):
    module, x = delayed_module(form)

    def gradients():
        torch.manual_seed(1)
        loss = module.train()(x)[0].mean(1).square().sum()
        return torch.autograd.grad(loss, list(module.parameters()))

    in_kernels = gradients()
    with nn.plain_torch():
        torch.testing.assert_close(in_kernels, gradients(), rtol=1e-3, atol=1e-5)
    assert all(gradient.any() for gradient in in_kernels)


@pytest.mark.parametrize("form", FORMS)
def test_a_network_keeps_delays_and_learned_decays_and_drops_dropout(form):
    (module, x), (network, _) = delayed_module(form), delayed_network(form)
    expected = module(x)[0]
    assert 0 < expected.mean() < 1
    assert torch.equal(network.to_module().train()(x)[0], expected)
    *_, delay, _, output = network.layers.values()
    assert (delay, output.decay) == (parts.Delay(module[-3].steps), pytest.approx([0.8]))
    for name, layer in network.to_module().named_children():
        x = layer(x)[0]
        assert network.shapes()[name] == x.shape[2:]


@pytest.mark.parametrize("form", FORMS)
def test_steppers_give_every_spike_of_the_whole_sequence(form):
    (module, x), fired = delayed_module(form), {}
    with watching_spikes(module, fired.__setitem__):
        expected = module(x)[0].detach()
    in_kernel = stepper_for(module, x.shape[2:])
    assert type(in_kernel) is KernelStepper
    for stepper in (in_kernel, ModuleStepper(module)):
        for sample, step in np.ndindex(len(x), STEPS):
            if sample and not step:
                stepper.reset()
            output = stepper.step(x[sample, step].int().numpy())
            np.testing.assert_array_equal(output, expected[sample, step])
            spikes = {name: one[sample, step].movedim(0, -1).ravel() for name, one in fired.items()}
            np.testing.assert_equal(
                stepper.firing(), {k: (v != 0).numpy() for k, v in spikes.items()}
            )
