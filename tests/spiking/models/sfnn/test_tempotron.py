import numpy as np
import pytest
import torch

from spiking import SpikingError
from spiking.models.sfnn import Patterns, Tempotrons
from tests.spiking.models.sfnn import literal


def random_patterns(random, count, inputs=30, spikes=12):
    return [
        (random.integers(0, inputs, spikes), np.sort(random.integers(0, 101, spikes)) / 100)
        for _ in range(count)
    ]


def test_one_spike_peaks_at_its_weight():
    neurons = Tempotrons([[0.5, 0], [1.5, 0], [-1, 0]])
    peaks = neurons.peaks(Patterns.of([([0], [0.2]), ([], []), ([0], [1.0])]))
    assert np.allclose(peaks, [[0.5, 1.5, 0], [0, 0, 0], [0, 0, 0]], atol=1e-6)


def test_input_after_firing_is_ignored():
    peaks = Tempotrons([[1.2, 5.0]]).peaks(Patterns.of([([1, 0], [0.5, 0.1])]))
    assert peaks[0, 0] == pytest.approx(1.2)


def test_only_errors_change_weights():
    neurons = Tempotrons([[0.5, 0.3], [1.5, 0.3], [0.5, 0.3], [1.5, 0.3]])
    neurons.train(Patterns.of([([0], [0.2])]), [[True, False, False, True]], 0.1)
    assert np.allclose(neurons.weights, [[0.6, 0.3], [1.4, 0.3], [0.5, 0.3], [1.5, 0.3]])


@pytest.mark.parametrize("tau", [0.02, 0.1, 0.4])
def test_an_epoch_equals_the_literal_rule(tau):
    random = np.random.default_rng(0)
    weights, patterns = random.normal(0.05, 0.5, (19, 30)), random_patterns(random, 4)
    should_fire, order = random.random((4, 19)) < 0.5, [2, 0, 3, 1]
    neurons = Tempotrons(weights, tau)
    peaks = neurons.train(Patterns.of(patterns), should_fire, 0.1, order)
    assert 0.1 < (peaks >= 1).mean() < 0.9
    for index in order:
        addresses, times = patterns[index]
        for neuron, own in enumerate(weights):
            peak, kernels = literal.tempotron(own, addresses, times, tau)
            assert peaks[index, neuron] == pytest.approx(peak, abs=2e-3)
            np.add.at(
                own, addresses, 0.1 * (int(should_fire[index, neuron]) - (peak >= 1)) * kernels
            )
    assert np.allclose(neurons.weights, weights, atol=2e-3)


def test_peaks_equal_spikingjellys():
    peer = pytest.importorskip("spikingjelly.timing_based.neuron").Tempotron(
        30, 20, 1.0, 0.1, 0.025
    )
    random = np.random.default_rng(1)
    weights = random.normal(0.05, 0.4, (20, 30)).astype(np.float32)
    patterns = Patterns.of(random_patterns(random, 8))
    peer.weight.data = torch.tensor(weights)
    spikes = patterns.times, patterns.addresses.astype(np.int64), patterns.offsets
    expected = peer(*map(torch.tensor, spikes))[0].detach().numpy()
    assert np.allclose(Tempotrons(weights).peaks(patterns), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("addresses", "times", "offsets", "message"),
    [
        ([2], [0.5], [0, 1], "0 to 1"),
        ([0], [1.5], [0, 1], "within 0 to 1"),
        ([0, 1], [0.5, 0.4], [0, 2], "ascend"),
        ([0], [0.5], [0, 2], "offsets"),
    ],
)
def test_bad_patterns_are_refused(addresses, times, offsets, message):
    with pytest.raises(SpikingError, match=message):
        Tempotrons([[1.0, 1.0]]).peaks(Patterns(*map(np.array, (addresses, times, offsets))))
