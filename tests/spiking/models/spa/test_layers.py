from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking import Events
from spiking.models.sfnn import gabor_bank
from spiking.models.spa import DecisionLayer, GaborSpikes
from tests.event_makers import InChunks, random_events, same_features

TAU_US = 80_000


def literal_spikes(events, tau_us, threshold):
    maps, bank = np.zeros((16, events.height + 8, events.width + 8)), gabor_bank(smooth=False)
    inside, previous, spikes = maps[:, 4:-4, 4:-4], events.start_us, []
    for t, x, y in zip(events.t, events.x, events.y, strict=True):
        maps *= np.exp((previous - t) / tau_us)
        maps[:, y : y + 9, x : x + 9] += bank
        previous = t
        for index, row, column in {
            (m, r // 2, c // 2) for m, r, c in np.argwhere(inside > threshold)
        }:
            inside[index, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = 0
            spikes.append(
                (t - events.start_us, (row * -(-events.width // 2) + column) * 16 + index)
            )
    return sorted(spikes)


def kernel(elapsed):
    decay = np.exp(-np.maximum(elapsed, 0) / TAU_US)
    return 2 * (decay - decay**4)


def literal_update(weights, addresses, times, label, rate):
    voltages, start = weights[:, addresses] @ kernel(times - times[:, None]), 0
    while start < len(times):
        end = np.sum(times <= times[start] + TAU_US)
        at = start + voltages[:, start:end].argmax(axis=1)
        peaks, is_label = voltages[range(len(weights)), at], np.arange(len(weights)) == label
        rates = np.log1p(np.exp(peaks))
        gradient = (is_label / rates[label] - 1 / rates.sum()) / (1 + np.exp(-peaks))
        steps = rate * (0.9 * gradient + 0.1 * (1.0 * is_label - (peaks >= 1)))
        for neuron, spike in product(range(len(weights)), range(start, end)):
            weights[neuron, addresses[spike]] += steps[neuron] * kernel(
                times[at[neuron]] - times[spike]
            )
        start = max(at.max(), start + (end - start) // 8) + 1


def test_a_block_spikes_when_a_cell_passes_the_threshold():
    # The centres of the 3x3 filters at 0 and 90 degrees, 0.483, are the bank's largest values.
    layer = GaborSpikes(6, 4, tau_us=10**9)
    found = layer(Events(range(5), [5] * 5, [2] * 5, [0, 1, 0, 1, 0], 6, 4))
    assert found["times_us"].tolist() == [4] * len(found["addresses"])
    assert {(1 * 3 + 2) * 16, (1 * 3 + 2) * 16 + 2} <= set(found["addresses"].tolist())


@pytest.mark.parametrize(("tau_us", "threshold"), [(20_000, 1.0), (2_000, 0.25)])
def test_spikes_equal_the_literal_version(tau_us, threshold):
    events = random_events(0, 600)
    found = GaborSpikes(11, 7, tau_us=tau_us, threshold=threshold)(events)
    assert len(found["addresses"]) > 100
    spikes = sorted(zip(found["times_us"], found["addresses"], strict=True))
    assert spikes == literal_spikes(events, tau_us, threshold)


@given(st.integers(0, 10_000), st.integers(2, 100))
def test_spikes_do_not_depend_on_chunks(seed, chunks):
    events, layer = random_events(seed), GaborSpikes(11, 7, tau_us=3000, threshold=0.5)
    assert same_features(layer(events), layer(InChunks(events, chunks)))


@pytest.mark.parametrize("classes", [3, 18])
def test_training_equals_the_literal_rule(classes):
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.2, (2, classes, 20))
    spikes = [(random.integers(0, 20, 60), np.sort(random.integers(0, 300_000, 60))) for _ in "ab"]
    layer = DecisionLayer(weights, TAU_US)
    layer.train(layer.prepare(spikes), np.array([2, 0]), 0.05, np.array([1, 0]))
    for copy in weights:
        literal_update(copy, *spikes[1], 0, 0.05)
        literal_update(copy, *spikes[0], 2, 0.05)
    assert np.allclose(layer.weights, weights, atol=1e-4)


def test_firing_clears_the_traces_and_state_carries_over():
    layer = DecisionLayer(np.array([[[2.0, 0], [0.5, 0]]]), TAU_US)
    state = layer.push(np.array([0]), np.array([0]))
    state = layer.push(np.array([1, 1]), np.array([37_000, 38_000]), state)
    assert state.counts.tolist() == [[1, 0]]
    assert np.allclose(state.peaks, np.array([[2, 0.5]]) * kernel(37_000))
