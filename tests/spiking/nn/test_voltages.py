import numpy as np
import pytest
import torch

import spiking
from spiking import nn
from spiking.nn.stored import Definition, StoredNeuron
from spiking.nn.voltages import voltages_before_reset
from tests.adaptive import Adaptive
from tests.moving_bars import bars


@pytest.mark.parametrize(
    ("neurons", "expected"),
    [
        (nn.LIF(0.5), [0.8, 1.2, 0.8, 1.2]),
        (nn.LIF(0.5, reset="subtract"), [0.8, 1.2, 0.9, 1.25]),
        (nn.GradedLIF(0.5), [0.8, 1.2, 0.9, 1.25]),
        (StoredNeuron(Definition.of(Adaptive())), [0.8, 1.2, 0.8, 1.2]),
    ],
)
def test_hand_computed_voltages_pass_the_threshold(neurons, expected):
    voltages = voltages_before_reset(neurons, torch.full((4, 2, 3, 1), 0.8))
    assert voltages[:, 1, 2, 0].tolist() == pytest.approx(expected)


def test_a_model_fires_just_where_its_voltage_is_above_one():
    clips, labels = bars(8)
    small = {"channels": (4, 4), "memory": 0, "steps": 4, "side": 20, "epochs": 2}
    model = spiking.model("snn", **small).fit(clips, labels)
    traces, spikes = model.voltages(clips[0]), model.spikes(clips[0])
    assert list(traces) == ["lif1", "lif2"]
    for name, trace in traces.items():
        steps, neurons = np.nonzero(trace.voltages > 1)
        assert len(steps) and np.array_equal(trace.spikes, trace.voltages > 1)
        np.testing.assert_array_equal((trace.times_us[steps], neurons), spikes[name])
    (filters,) = model.pictures(clips[0]).values()
    weight = model.network_.conv1.weight[1].detach()
    np.testing.assert_allclose(filters[2:4], weight / weight.abs().max(), rtol=1e-5)
