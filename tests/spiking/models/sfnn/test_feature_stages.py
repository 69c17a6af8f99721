import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking import Events, SpikingError
from spiking.models.sfnn import (
    S1,
    MotionDetector,
    Slicer,
    address_table,
    compete,
    first_spike_times,
    gabor,
    gabor_bank,
    psp,
)
from tests.event_makers import InChunks, random_events, same_features
from tests.spiking.models.sfnn import literal

seeds = st.integers(0, 10_000)


@pytest.mark.parametrize(
    ("size", "centre_0", "centre_45", "smoothed_norm"),
    [
        (3, 0.483477, 0.388886, 0.153),
        (5, 0.326275, 0.414581, 0.223),
        (7, 0.284627, 0.293808, 0.267),
        (9, 0.214692, 0.213015, 0.435),
    ],
)
def test_gabor_values(size, centre_0, centre_45, smoothed_norm):
    centres = [gabor(size, angle, smooth=False)[size // 2, size // 2] for angle in (0, 45)]
    assert centres == pytest.approx([centre_0, centre_45], abs=1e-6)
    assert np.linalg.norm(gabor(size, 0)) == pytest.approx(smoothed_norm, abs=1e-3)


def test_bank_is_ordered_by_scale_then_angle():
    bank = gabor_bank()
    assert np.array_equal(bank[4 * 1 + 3, 2:7, 2:7], gabor(5, 135))
    assert np.allclose(bank[12].T, bank[14])


def test_psp_peaks_at_one():
    assert psp([-1, 0, 0.462098 * 20, 20], 20) == pytest.approx([0, 0, 1, 0.739864], abs=1e-6)


def test_s1_forgets_linearly_and_stops_at_zero():
    layer = S1(3, 2, forgetting=10, filters=[[[1.0]]])
    state = layer.push(Events([0, 30_000, 30_000], [2, 2, 0], [0, 0, 1], [1, 1, 0], 3, 2))
    assert np.allclose(layer.maps(state, 30_000), [[[0, 0, 1.7], [-1, 0, 0]]])
    assert np.allclose(layer.maps(state, 150_000), [[[0, 0, 0.5], [0, 0, 0]]])
    with pytest.raises(SpikingError, match="events after"):
        layer.maps(state, 29_999)


@given(seeds, st.sampled_from([(10, 200_000), (0.01, 60_000_000)]), st.integers(1, 3))
def test_s1_equals_the_literal_version(seed, timing, downsample):
    forgetting, duration_us = timing
    events = random_events(seed, 100, 21, 12, duration_us)
    layer = S1(21, 12, forgetting, downsample=downsample)
    expected = literal.s1(events, forgetting, downsample=downsample)
    assert np.allclose(layer.maps(layer.push(events), events.t[-1]), expected, atol=1e-5)


def test_s1_refuses_what_would_not_fit():
    with pytest.raises(SpikingError, match="11x7 sensor, not 7x11"):
        S1(7, 11).push(random_events(0))
    with pytest.raises(SpikingError, match="odd side"):
        S1(7, 11, filters=np.ones((1, 2, 2)))


def test_c1_keeps_ties_and_drops_the_weak_and_the_beaten():
    row = [0.5, -0.5, 0.3, 0, 0.4, 0, 0.1]
    winners = compete([[row], [row]], windows=[3, 7])
    assert np.allclose(winners[:, 0], [[0.5, 0.5, 0, 0, 0.4, 0, 0], [0.5, 0.5, 0, 0, 0, 0, 0]])


@pytest.mark.parametrize("shape", [(16, 7, 12), (16, 1, 3)])
def test_c1_equals_the_literal_version(shape):
    maps = np.random.default_rng(0).integers(-8, 9, shape) / 16
    assert np.array_equal(compete(maps), literal.c1(maps))


def test_detector_voltage_by_hand():
    detector = MotionDetector(search_events=1)
    peaks, state = detector.push(np.array([0, 0, 20_000, 500_000]))
    assert peaks.indices.tolist() == [0, 2]
    assert peaks.voltages == pytest.approx([0, 2 * 0.739864], abs=1e-5)
    assert not len(detector.finish(state).indices)
    strict = MotionDetector(search_events=1, threshold=1.0)
    assert strict.push(np.array([0, 0, 20_000, 500_000]))[0].indices.tolist() == [2]


@given(seeds, st.integers(1, 150))
def test_detector_equals_the_literal_version(seed, reach):
    t = random_events(seed, 120, duration_us=300).t * 2000  # many share a time
    expected, voltages = literal.detector(t, reach)
    detector = MotionDetector(reach)
    early, state = detector.push(t[:50])
    late, state = detector.push(t[50:], state)
    indices, found = map(np.concatenate, zip(early, late, detector.finish(state), strict=True))
    assert indices.tolist() == expected
    assert np.allclose(found, voltages[expected])


def test_address_table_and_spike_times():
    maps = np.zeros((2, 2, 3), np.float32)
    maps[1, 0, 2], maps[0, 1, 0], maps[0, 1, 2], maps[1, 0, 0] = 4, 2, 1, 1
    table = address_table(maps, 3)
    assert table.addresses.tolist() == [8, 3, 5]
    assert len(address_table(maps, 100).addresses) == 4
    assert first_spike_times(table.responses, 2.5) == pytest.approx([0, 0.2, 0.6])


def test_slicer_reads_c1_at_each_peak():
    events = random_events(1)
    found = Slicer(11, 7, search_events=10, forgetting=1, spikes_per_slice=10_000)(events)
    peaks, _ = literal.detector(events.t, 10)
    assert len(peaks) > 2
    assert found["times_us"].tolist() == (events.t[peaks] - events.start_us).tolist()
    slices = np.split(np.arange(len(found["addresses"])), found["lengths"].cumsum()[:-1])
    for peak, rows in zip(peaks, slices, strict=True):
        maps = np.zeros(16 * 7 * 11)
        maps[found["addresses"][rows]] = found["responses"][rows]
        assert np.allclose(maps, literal.c1(literal.s1(events, 1, peak + 1)).ravel(), atol=1e-5)


@given(seeds, st.integers(1, 400), st.integers(2, 200))
def test_slices_do_not_depend_on_chunks(seed, reach, chunks):
    events, slicer = random_events(seed), Slicer(11, 7, reach, forgetting=1)
    assert same_features(slicer(events), slicer(InChunks(events, chunks)))


def test_a_stream_holds_only_the_search_range():
    slicer = Slicer(11, 7, search_events=20)
    state = slicer.start()
    for chunk in InChunks(random_events(0, 5000), 1000).chunks():
        state = slicer.push(chunk, state)
        assert len(state.waiting) <= 20
