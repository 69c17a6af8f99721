"""State is passed in and returned, so it can reach no other sample, file or layer."""

import copy
import gc
import tracemalloc
import weakref
from itertools import pairwise

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from spiking import SpikingError, nn
from tests.spiking.nn.agreement import tensors_in, with_exact_weights


def every_kind():
    torch.manual_seed(0)
    block = nn.Residual(nn.Sequential(nn.Conv2d(3, 3, 1), nn.LIF(reset="subtract")))
    pictures = nn.Conv2d(2, 3, 3), nn.CubaLIF(), block, nn.AvgPool2d(2), nn.Flatten()
    loop = nn.Recurrent(nn.LIF(), nn.Linear(5, 5))
    layers = *pictures, nn.Linear(18, 5), loop, nn.Linear(5, 4), nn.LeakyReadout()
    return with_exact_weights(nn.Sequential(*layers))


def counts(batch=3):
    return torch.randint(0, 3, (batch, 8, 2, 6, 8), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("nesting", [0, 1, 2])
def test_two_samples_below_threshold_do_not_add_up(nesting):
    layer = nn.LIF(0.9)
    for _ in range(nesting):
        layer = nn.Sequential(layer)
    for batch in (1, 1, 3, 1):
        sample = torch.full((batch, 1, 1), 0.6)
        spikes, state = layer(sample)
        assert not spikes.any()
        assert not copy.deepcopy(layer)(sample)[0].any()
        assert layer(sample, state)[0].all()


def test_running_a_network_leaves_nothing_to_be_saved():
    used, fresh = every_kind(), every_kind()
    used(counts(3))
    torch.testing.assert_close(used.state_dict(), fresh.state_dict(), rtol=0, atol=0)
    loaded = every_kind()
    loaded.load_state_dict(used.state_dict())
    assert torch.equal(loaded(counts(1))[0], fresh(counts(1))[0])


@given(st.sets(st.integers(1, 7)))
@example({3})
@example(set(range(1, 8)))
def test_steps_in_pieces_equal_one_run(cuts):
    network, x = every_kind(), counts()
    pieces, state = [], None
    for start, end in pairwise([0, *sorted(cuts), 8]):
        piece, state = network(x[:, start:end], state)
        pieces.append(piece)
    whole, _ = network(x)
    assert len(whole.unique()) > 10
    assert torch.equal(torch.cat(pieces, 1), whole)


def test_a_sample_does_not_depend_on_its_batch():
    network, x = every_kind(), counts(5)
    assert torch.equal(torch.cat([network(one)[0] for one in x.split(1)]), network(x)[0])


@pytest.mark.parametrize("gradients", [True, False])
def test_a_state_and_the_input_can_be_used_again(gradients):
    network, x = every_kind(), counts().float()
    with torch.set_grad_enabled(gradients):
        _, state = network(x)
        before = [tensor.clone() for tensor in [x, *tensors_in(state)]]
        assert torch.equal(network(x, state)[0], network(x, state)[0])
    torch.testing.assert_close([x, *tensors_in(state)], before, rtol=0, atol=0)


def test_a_state_from_another_batch_size_or_network_is_refused():
    network = every_kind()
    _, state = network(counts(3))
    with pytest.raises(SpikingError, match="Pass no state"):
        network(counts(1), state)
    with pytest.raises(SpikingError, match="for 9 layers, not 1"):
        nn.Sequential(nn.LIF())(counts(3), state)


def test_dropped_layers_are_freed():
    references = []
    for _ in range(100):
        layers = nn.Sequential(nn.Linear(4, 4), nn.LIF())
        layers(torch.ones(1, 2, 4))[0].sum().backward()
        references += map(weakref.ref, [*layers.modules(), *layers.parameters()])
    del layers
    gc.collect()
    assert not [reference for reference in references if reference() is not None]


def test_memory_is_flat_over_ten_thousand_steps():
    network, x = nn.Sequential(nn.Linear(4, 16), nn.LIF()), torch.ones(1, 10, 4)
    with torch.no_grad():
        _, state = network(x)
        tracemalloc.start()
        for _ in range(1000):
            _, state = network(x, state)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    # Keeping even one voltage array from each call would take more.
    assert kept < 30_000
