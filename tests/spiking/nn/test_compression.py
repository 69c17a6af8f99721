import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spiking
from spiking.nn.compression import pruned, quantised, synapse_layers
from tests.moving_bars import bars


def test_hand_computed_rows():
    rows = torch.tensor([[0.1, -0.7, 0.3, 0.5], [1, 1, 1, 1]])
    assert pruned(rows, 0.5)[0].tolist() == pytest.approx([0, -0.7, 0, 0.5])
    assert pruned(rows, 0.5)[1].count_nonzero() == 2
    assert quantised(torch.tensor([[0.1, -0.9, 0.4, 0.7]]), 3)[0].tolist() == pytest.approx(
        [0, -0.9, 0.3, 0.6]
    )
    assert quantised(torch.tensor([[0, -0.6, 0.2]]), 1)[0].tolist() == pytest.approx([0, -0.4, 0.4])


@given(st.integers(2, 8), st.integers(0, 99))
def test_a_row_has_no_more_values_than_its_bits_allow(bits, seed):
    rows = torch.tensor(np.random.default_rng(seed).standard_t(3, (3, 600)))
    assert all(len(row.unique()) < 2**bits for row in quantised(rows, bits))


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_a_compressed_model_learns_keeps_its_weights_and_costs_less(name, tmp_path):
    small = {"channels": (8,), "memory": 0, "steps": 4, "side": 20, "epochs": 25}
    fresh, labels = bars(10, seed=1)
    plain = spiking.model(name, **small).fit(*bars(16))
    spiking.model(name, pruning=0.5, weight_bits=3, **small).fit(*bars(16)).save(tmp_path / "m")
    model = spiking.load(tmp_path / "m")
    assert model.score(fresh, labels) == 1
    for layer in synapse_layers(model.network_):
        for row in layer.weight.flatten(1):
            assert (row == 0).float().mean() >= 0.5 and len(row.unique()) <= 7
    assert model.costs(fresh).joules() < plain.costs(fresh).joules() / 3
