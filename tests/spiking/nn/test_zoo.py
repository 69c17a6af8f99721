"""The neurons from the literature, against traces that are worked out separately."""

import cmath

import pytest
import torch

from spiking import nn
from spiking.nn.zoo import NAMED
from tests.spiking.nn.agreement import assert_agrees_with_plain_torch

pytestmark = pytest.mark.filterwarnings("error")


def run(neurons, drive):
    output, state = neurons(torch.tensor(drive, dtype=torch.float32).view(1, -1, 1))
    return output.flatten().tolist(), [value.item() for value in state[:2] if value is not None]


@pytest.mark.parametrize(
    ("neurons", "drive", "output", "state"),
    [
        # The voltage goes 3, 1.25 and 2.625, against thresholds of 1, 1.5 and 1.25.
        (nn.AdaptiveLIF(jump=1, rise_decay=0.5), [3, 0.75, 2], [1, 0, 1], [0.125, 1.25]),
        # The current goes 0.5, 1.25 and 0.5.
        (nn.AdaptiveCurrentLIF(current_decay=0.5), [0.5, 2, 0.5], [0, 1, 0], [-0.125, 0.5]),
        (nn.GradedLIF(levels=3), [2.5, 0.5, 9, -4], [2, 0, 3, 0], [-0.8125]),
        (nn.SigmaDelta(0.5), [0.25, 0.5, 0.25, -3], [0, 0.75, 0, -0.75], [-2, 0]),
    ],
)
def test_a_trace_worked_out_by_hand(neurons, drive, output, state):
    assert run(neurons, drive) == (output, state)


def test_a_resonator_rings_and_fires_only_at_its_own_period():
    neurons = nn.ResonateAndFire(0.9, period=6)
    ringing = 0.5j * (0.9 * cmath.exp(2j * cmath.pi / 6)) ** 4
    assert run(neurons, [0.5, 0, 0, 0, 0])[1] == pytest.approx([ringing.imag, ringing.real])
    assert (
        sum(run(neurons, [0.7, 0, 0, 0, 0, 0] * 4)[0]) > 0 == sum(run(neurons, [0.7, 0, 0] * 8)[0])
    )


@pytest.mark.parametrize("constants", [(0.02, 0.2, -65, 8), (0.02, 0.2, -50, 2)])
def test_izhikevich_fires_when_his_equations_in_millivolts_do(constants):
    (a, b, c, d), v, u, expected = constants, -70.0, -14.0, []
    for _ in range(60):
        for _ in range(2):
            v += 0.5 * (0.04 * v * v + 5 * v + 140 - u + 10)
        u += a * (b * min(v, 30) - u)
        expected.append(v > 30)
        v, u = (c, u + d) if v > 30 else (v, u)
    assert run(nn.Izhikevich(*constants), [10] * 60)[0] == expected and sum(expected) > 1


@pytest.mark.parametrize("name", NAMED)
def test_each_rests_without_input_and_matches_plain_torch(name):
    torch.manual_seed(0)
    learns = {} if name in ("iaf", "sigma-delta", "izhikevich") else {"learn_decay": True}
    neurons, x = NAMED[name](**learns), torch.randint(-4, 12, (2, 4, 19)) / 8
    assert not any(value.any() for value in neurons(0 * x)[1] if value is not None)
    assert assert_agrees_with_plain_torch(neurons, x).any()
