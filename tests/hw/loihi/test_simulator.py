import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hw.loihi.chip import ChipLayer, ChipNetwork
from hw.loihi.neurons import LIF
from hw.loihi.simulator import Simulator
from spiking.errors import SpikingError
from spiking.nn.parts import Convolution, Dense


def one_neuron(inputs, *, weight=2, bias=0, du=4095, dv=0, vth=10):
    layer = ChipLayer("only", Dense(np.array([[weight]]), np.array([bias])), (1,), LIF(du, dv, vth))
    network = ChipNetwork((layer,), (1,), len(inputs))
    return Simulator(network).run(np.reshape(inputs, (1, -1, 1)))[0]


def spike_steps(inputs, **options):
    return np.flatnonzero(one_neuron(inputs, **options).spikes).tolist()


def test_a_neuron_fires_above_its_threshold_and_resets_to_zero():
    # The voltage is 8, 10, 12; 20; then -6, 4, 12.
    assert spike_steps([4, 1, 1, 10, -3, 5, 4]) == [2, 3, 6]


def test_the_bias_feeds_the_voltage_and_not_the_current():
    assert spike_steps([0] * 8, bias=3, du=0) == [3, 7]


def test_the_current_outlives_a_spike():
    # It halves each step: 32, 16, 8, 4, 2.
    assert spike_steps([16, 0, 0, 0, 0], du=2047) == [0, 1, 3]


@pytest.mark.parametrize(("dv", "steps"), [(4095, []), (4063, [1])])
def test_a_positive_voltage_is_rounded_down(dv, steps):
    # 128 decays to 0.03 or to 1.03, and the second input reaches the threshold exactly.
    assert spike_steps([1, 5], dv=dv) == steps


def test_a_negative_voltage_is_rounded_up():
    # -128 decays to -127.97, which is kept as -127, and so 128 more is above zero.
    assert spike_steps([-1, 1], dv=1, vth=0) == [1]


def test_the_current_wraps_and_the_voltage_saturates():
    # 254 * 600 * 64 is past 2^23, and comes out negative.
    activity = one_neuron([600, 600], weight=254)
    assert not activity.spikes.any()
    assert (activity.overflows, activity.saturations) == (2, 1)


def test_operations_are_the_non_zero_weights_that_a_message_reaches():
    kernel = np.full((2, 1, 3, 3), 2)
    kernel[1, 0, 1, 1] = 0
    layer = ChipLayer("conv", Convolution(kernel, padding=(1, 1)), (2, 3, 4), LIF(0, 0, 9))
    windows = np.zeros((1, 1, 1, 3, 4), int)
    windows[..., 0, 0], windows[..., 1, 2] = 1, 7
    activity = Simulator(ChipNetwork((layer,), (1, 3, 4), 1)).run(windows)[0]
    assert activity.operations == (4 + 3) + (9 + 8)


@given(st.integers(0, 999))
def test_a_convolution_is_torchs(random_chip, seed):
    network, windows = random_chip(seed)
    source = windows
    for layer, activity in zip(network.layers[:2], Simulator(network).run(windows), strict=False):
        conv = layer.synapses
        tensors = (torch.tensor(a, dtype=float) for a in (source[:, 0], conv.weight, conv.bias))
        drive = torch.conv2d(*tensors, conv.stride, conv.padding, conv.dilation, conv.groups)
        np.testing.assert_array_equal(activity.spikes[:, 0], drive > layer.model.vth)
        source = activity.spikes


def test_windows_are_independent_and_may_be_none(random_chip):
    network, windows = random_chip(0)
    simulator = Simulator(network)
    together, alone = simulator.run(windows)[-1], simulator.run(windows[2:])[-1]
    np.testing.assert_array_equal(together.spikes[2:], alone.spikes)
    assert simulator.run(windows[:0])[-1].spikes.shape == (0, network.steps, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": 255}, "weights of the layer 'only' must be even numbers from -254 to 254"),
        ({"weight": 3}, "not 3"),
        ({"bias": 4096}, "biases"),
        ({"dv": 4096}, "dv"),
        ({"du": -1}, "du"),
        ({"vth": 2**17}, "threshold"),
    ],
)
def test_what_lava_would_change_silently_is_refused(options, message):
    with pytest.raises(SpikingError, match=message):
        one_neuron([1], **options)


@pytest.mark.parametrize("value", [0.5, 40_000, np.nan])
def test_input_must_be_16_bit_integers(value):
    with pytest.raises(SpikingError, match="whole numbers"):
        one_neuron([value])


def test_transposed_input_is_refused(random_chip):
    network, windows = random_chip(0)
    with pytest.raises(SpikingError, match="takes windows of shape"):
        Simulator(network).run(windows.swapaxes(3, 4))
