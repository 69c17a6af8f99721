import pytest
import torch

from spiking import SpikingError, nn
from spiking.energy import HARDWARE, LayerWork
from spiking.models.inspection import mean_costs


def picojoules(profile, work):
    return [1e12 * part for part in HARDWARE[profile].price(work)]


def test_prices_worked_by_hand():
    work = LayerWork(100, 10, neuron_updates=8, state_updates=16, inputs=5, spikes=2, input_bits=4)
    assert picojoules("operations", work) == pytest.approx([90 + 46, 0, 0])
    assert picojoules("loihi", work) == pytest.approx([2596, 648, 3.4])
    moved_bits = 110 * 32 + 2 * 5 * (4 + 16) + 2 * 16 * 32
    assert picojoules("45nm", work) == pytest.approx([136, 7.2 + 73.6, moved_bits * 10 / 64])


def test_a_narrow_multiply_costs_what_the_source_gives_for_8_bits():
    work = LayerWork(multiply_accumulates=1, input_bits=8, weight_bits=8)
    assert picojoules("45nm", work) == pytest.approx([0.1 + 0.2, 0, 8 * 10 / 64], abs=0.01)


def test_work_is_counted_by_layer():
    layers = nn.Linear(2, 3, bias=False), nn.CubaLIF(0.0, current_decay=0.0), nn.Linear(3, 1)
    network = nn.Sequential(*layers)
    layers[0].weight.data = torch.tensor([[2.0, 0], [0, 0], [0.3, 0]])
    x = torch.tensor([[[5.0, 0], [1, 1], [1, 0], [1, 0]]]).repeat(2, 1, 1)
    costs = mean_costs(network, lambda: network(x), clips=2, weight_bits=6)
    # The first neuron fires in all four steps, the second never, and the third once.
    assert costs.layers == {
        "Linear 0": LayerWork(6, 2, 12, 24, inputs=5, spikes=5, input_bits=3, weight_bits=6),
        "Linear 2": LayerWork(5, 0, 4, 0, inputs=5, spikes=0, input_bits=1, weight_bits=6),
    }
    assert costs.dead == costs.saturated == {"1": pytest.approx(1 / 3)}
    assert costs.joules("operations") == pytest.approx((11 * 0.9 + 2 * 4.6) * 1e-12)
    with pytest.raises(SpikingError, match="Choose from: 45nm, loihi, operations"):
        costs.joules("tpu")
