"""Voltage traces worked out by hand, on the kernels and in plain torch."""

import pytest
import torch

from spiking import SpikingError, nn

DRIVE = [0.5, 0.75, 1.0, 3.0, 0.0, -1.0]


@pytest.fixture(autouse=True, params=["kernels", "plain torch"])
def backend(request):
    if request.param == "kernels":
        yield
    else:
        with nn.plain_torch():
            yield


def trace(neurons, drive):
    outputs, voltages, state = [], [], None
    for value in drive:
        output, state = neurons(torch.full((1, 1, 1), value), state)
        outputs.append(output.item())
        voltages.append(state.voltage.item())
    assert neurons(torch.tensor(drive).view(1, -1, 1))[0].flatten().tolist() == outputs
    return outputs, voltages


@pytest.mark.parametrize(
    ("neurons", "spikes", "voltages"),
    [
        (nn.LIF(0.5), [0, 0, 1, 1, 0, 0], [0.5, 1, 0, 0, 0, -1]),
        (nn.LIF(0.0), [0, 0, 0, 1, 0, 0], [0.5, 0.75, 1, 0, 0, -1]),
        (nn.LIF(1.0, 2.0), [0, 0, 1, 1, 0, 0], [0.5, 1.25, 0, 0, 0, -1]),
        (nn.LIF(0.5, reset="subtract"), [0, 0, 1, 1, 1, 0], [0.5, 1, 0.5, 2.25, 0.125, -0.9375]),
        (
            nn.LIF(0.5, reset="subtract", reset_drop=2),
            [0, 0, 1, 1, 0, 0],
            [0.5, 1, -0.5, 0.75, 0.375, -0.8125],
        ),
        # The current is 0.5, 1, 1.5, 3.75, 1.875, -0.0625, whatever the voltage does.
        (nn.CubaLIF(0.5), [0, 1, 1, 1, 1, 0], [0.5, 0, 0, 0, 0, -0.0625]),
        (
            nn.CubaLIF(0.5, reset="subtract"),
            [0, 1, 1, 1, 1, 1],
            [0.5, 0.25, 0.625, 3.0625, 2.40625, 0.140625],
        ),
    ],
)
def test_neurons_fire_strictly_above_threshold_and_reset(neurons, spikes, voltages):
    assert trace(neurons, DRIVE) == (spikes, voltages)


@pytest.mark.parametrize(
    ("readout", "voltages"),
    [
        (nn.LeakyReadout(0.5), [0.5, 1, 1.5, 3.75, 1.875, -0.0625]),
        (nn.LeakyReadout(1.0, current_decay=0.5), [0.5, 1.5, 3, 6.75, 8.625, 8.5625]),
    ],
)
def test_a_readout_gives_its_voltage_and_never_resets(readout, voltages):
    assert trace(readout, DRIVE) == (voltages, voltages)


def test_each_channel_has_its_own_constants():
    spikes, _ = nn.LIF([0.0, 1.0, 1.0], [0.5, 1.0, 1.5])(torch.full((1, 4, 3, 1, 2), 0.5))
    assert spikes[0, :, :, 0, 1].T.tolist() == [[0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_gradients_decay_back_in_time_and_stop_at_a_reset():
    neurons = nn.LIF(0.5, surrogate="triangle", learn_decay=True, learn_threshold=True)
    drive = torch.tensor([2.0, 0.5, 0.5]).view(1, 3, 1).requires_grad_()
    neurons(drive)[0][0, 2].backward()
    # The last voltage is 0.75, where the triangle's slope is 0.75. The one before it is 0.5.
    assert drive.grad.flatten().tolist() == [0, 0.375, 0.75]
    assert neurons.threshold.grad.item() == -0.75
    assert neurons.decay.logit.grad.item() == pytest.approx(0.75 * 0.5 * 0.25)


def test_a_recurrent_layer_hears_its_own_spikes_a_step_later():
    ring = nn.Linear(3, 3, bias=False)
    ring.weight.data.copy_(2 * torch.eye(3).roll(1, 0))
    x = torch.zeros(1, 4, 3)
    x[0, 0, 0] = 2
    spikes, state = nn.Recurrent(nn.LIF(), ring)(x)
    assert spikes[0].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]
    assert [rate.item() for rate in nn.firing_rates(state)] == pytest.approx([1 / 3])


def test_a_residual_block_adds_its_shortcut():
    x = torch.tensor(DRIVE).view(1, -1, 1)
    assert nn.Residual(nn.LIF())(x)[0].flatten().tolist() == [0.5, 0.75, 2, 4, 0, -1]
    with_memory, _ = nn.Residual(nn.LIF(), nn.LeakyReadout())(x)
    assert with_memory.flatten().tolist() == [0.5, 1, 2.5, 4.75, 1.875, -0.0625]


def test_dropout_silences_the_same_neurons_at_every_step_and_only_in_training():
    torch.manual_seed(0)
    dropout, x = nn.Dropout(0.5), torch.ones(2, 5, 100)
    kept, _ = dropout(x)
    assert kept.unique().tolist() == [0, 2]
    assert (kept == kept[:, :1]).all()
    assert not torch.equal(kept[0], kept[1])
    assert torch.equal(dropout.eval()(x)[0], x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decay": 1.5}, "from 0 to 1"),
        ({"reset": "substract"}, "Did you mean 'subtract'"),
        ({"reset_drop": 1.0}, "needs reset='subtract'"),
        ({"surrogate": "tan"}, "Did you mean 'atan'"),
        ({"threshold": torch.ones(2, 2)}, "one per channel"),
    ],
)
def test_impossible_neurons_are_refused(options, message):
    with pytest.raises(SpikingError, match=message):
        nn.LIF(**options)
