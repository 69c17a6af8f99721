from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hw.common.calibration import calibrate
from hw.loihi.lowering import adapted, lower
from hw.loihi.measurement import divergence
from hw.loihi.quantisation import clipped_weights, quantise
from hw.loihi.simulator import Simulator
from hw.loihi.tempotron import SteppedTempotrons
from spiking.errors import SpikingError
from spiking.models.sfnn.coding import Patterns
from spiking.models.sfnn.tempotron import Tempotrons
from spiking.nn import plain_torch
from spiking.nn.network import Network
from spiking.nn.parts import Convolution, Dense, Flatten, MaxPooling, Pooling, Population

pytestmark = pytest.mark.usefixtures("no_kernels")


@pytest.fixture(scope="module")
def no_kernels():
    with plain_torch():
        yield


def lif(decay=0.5, threshold=1.0, **others):
    constants = {"decay": decay, "threshold": threshold} | others
    return Population(**{k: np.array(v, np.float32, ndmin=1) for k, v in constants.items()})


def chain(*parts, shape=(1,), steps=8):
    return Network({f"part{i}": part for i, part in enumerate(parts)}, shape, 1000, steps)


def dense(*rows):
    return Dense(np.array(rows, np.float32))


def output(network, inputs, calibration=None):
    return Simulator(quantise(network, calibration)).run(inputs)[-1]


def test_an_exact_tie_with_the_threshold_stays_one():
    network = chain(dense([0.0625]), lif(1.0), steps=20)
    assert np.flatnonzero(output(network, np.ones((1, 20, 1))).spikes).tolist() == [16]


def test_constants_become_the_chips():
    synapses = Dense(np.array([[0.5, -0.25]], np.float32), np.array([0.125], np.float32))
    (layer,) = quantise(chain(synapses, lif(0.75, 2.0), shape=(2,))).layers
    assert (layer.model.du, layer.model.dv) == (4095, 1024)
    assert (layer.synapses.weight / layer.model.vth).tolist() == [[0.25, -0.125]]
    assert layer.bias / layer.model.vth == 0.0625
    (layer,) = quantise(chain(dense([1]), lif(0.0, current_decay=0.5))).layers
    assert (layer.model.du, layer.model.dv) == (2047, 4095)


def test_calibration_keeps_large_counts_from_overflowing():
    network = chain(dense([0.01] * 40), lif(), shape=(40,))
    counts = np.random.default_rng(0).poisson(20, (4, 8, 40))
    assert output(network, counts).overflows
    calibrated = output(network, counts, calibrate(network, counts))
    assert calibrated.spikes.all()
    assert not calibrated.overflows


def test_an_outlier_on_a_silent_input_is_clipped_and_counted():
    weight = np.random.default_rng(0).normal(0, 0.05, (400, 100)).astype(np.float32)
    weight[0, 0] = 1.5
    network = chain(Dense(weight), lif(), shape=(100,))
    counts = np.ones((1, 8, 100))
    counts[..., 0] = 0
    (layer,) = quantise(network, calibrate(network, counts)).layers
    assert layer.synapses.weight[0, 0] == 254
    assert clipped_weights(lower(network)[0], layer.model.vth) == 1


def pooled_networks(random):
    def weights(*shape):
        return (random.integers(-6, 8, shape) / 8).astype(np.float32)

    conv = Convolution(weights(4, 2, 3, 2), weights(4), (1, 2), (1, 0), (1, 2))
    padded = Convolution(weights(3, 2, 3, 3), padding=(1, 1))
    forgetful = lif(0.0, 1.03)
    return [
        (conv, Pooling(2, 0.25), forgetful),
        (Pooling(2, 0.25), conv, lif(0.0, [1.03, 0.515, 1.03, 2.06])),
        (Pooling(2, 1.0), padded, forgetful),
        (Pooling(3, 1.0), Flatten(), Dense(weights(30, 2 * 3 * 4)), forgetful),
        (Pooling(2, 0.25), forgetful),
        (forgetful, MaxPooling(3), Flatten(), Dense(weights(30, 2 * 3 * 4)), forgetful),
    ]


@given(st.integers(0, 999), st.integers(0, 5))
def test_pooling_is_folded_in_without_changing_a_spike(seed, index):
    random = np.random.default_rng(seed)
    network = chain(*pooled_networks(random)[index], shape=(2, 10, 14), steps=2)
    counts = random.poisson(0.7, (2, 2, 2, 10, 14))
    wanted = network.to_module()(torch.tensor(counts).float())[0].detach()
    x = torch.tensor(counts).float().flatten(0, 1)
    for block in lower(network):
        part = block.synapses
        weight, bias = (
            a if a is None else torch.tensor(a).float() for a in (part.weight, part.bias)
        )
        if isinstance(part, Dense):
            x = torch.nn.functional.linear(x.flatten(1), weight, bias)
        else:
            x = torch.conv2d(x, weight, bias, part.stride, part.padding, part.dilation, part.groups)
        x = (x > 1).float()
    assert wanted.any()
    assert torch.equal(x, wanted.flatten(0, 1))


KERNEL = Convolution(np.ones((2, 2, 3, 3), np.float32), padding=(1, 1))


@pytest.mark.parametrize(
    ("parts", "message", "can_adapt"),
    [
        ((KERNEL, lif(reset_drop=1)), r"'part0\+part1' resets by subtraction", True),
        ((KERNEL, lif([0.5, 0.9])), "different rates", True),
        ((KERNEL, Population(np.ones(1))), "only spikes", True),
        ((lif(), Flatten(), dense([1] * 50)), "'part2' outputs real values", True),
        ((KERNEL, MaxPooling(2), lif()), "'part1' max-pools real values", True),
        ((KERNEL, KERNEL, lif()), "'part1' follows other synapses", False),
        ((Pooling(2, 1.0), KERNEL, lif()), "'part1' pads a pooled 5x5", False),
        ((KERNEL, lif(threshold=0)), "threshold above zero", False),
        ((replace(KERNEL, weight=KERNEL.weight * np.nan), lif()), "NaN", False),
    ],
)
def test_what_the_chip_lacks_is_refused_by_layer(parts, message, can_adapt):
    network = chain(*parts, shape=(2, 5, 5))
    with pytest.raises(SpikingError, match=message) as refusal:
        quantise(network)
    assert ("--adapt" in str(refusal.value)) == can_adapt
    changed, changes = adapted(network)
    assert len(changes) == can_adapt
    if can_adapt:
        assert quantise(changed).layers


def test_divergence_finds_the_layer_at_fault():
    random = np.random.default_rng(0)
    weights = [Dense(random.normal(0, 0.3, (30, 30)).astype(np.float32)) for _ in range(3)]
    network = chain(*(part for dense in weights for part in (dense, lif())), shape=(30,))
    chip = quantise(network)
    first, second, third = chip.layers
    deaf = replace(second.model, vth=second.model.vth * 2)
    broken = replace(chip, layers=(first, replace(second, model=deaf), third))
    found = divergence(network, Simulator(broken), random.poisson(1, (20, 8, 30)))
    assert [layer.differing_alone > 0.05 for layer in found] == [False, True, False]
    assert [layer.differing > 0.05 for layer in found] == [False, True, True]


def test_stepped_tempotrons_fire_where_the_exact_ones_do():
    random = np.random.default_rng(0)
    exact = Tempotrons(random.normal(0.01, 0.2, (20, 200)), tau=0.1)
    patterns = Patterns.of([(random.permutation(200)[:80], random.random(80)) for _ in range(50)])
    stepped = SteppedTempotrons(exact)
    eager, slow = (
        output(stepped.network(threshold), stepped.windows(patterns)).spikes.any(axis=1)
        for threshold in (0.9, 1.1)
    )
    fired = exact.peaks(patterns) >= 1
    assert 0.2 < fired.mean() < 0.8
    assert (eager >= fired).all()
    assert (fired >= slow).all()


def test_pruning_keeps_the_most_weighted_inputs():
    stepped = SteppedTempotrons(Tempotrons([[0.1, -0.9, 0.0, 0.5]], tau=1), max_inputs=2)
    windows = stepped.windows(Patterns.of([([0, 3, 1], [0, 0.25, 0.5])]))
    assert np.argwhere(windows[0]).tolist() == [[4, 1], [8, 0]]
