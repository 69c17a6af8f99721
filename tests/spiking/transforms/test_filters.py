from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.transforms import Filtering, Filters, find_hot_pixels
from spiking.transforms.mapping import SensorMap
from tests.event_makers import InChunks, random_events


def rows(events):
    return list(zip(*(getattr(events, name).tolist() for name in "txyp"), strict=True))


def one_at_a_time(events, filters):
    """The filters' definitions, in plain Python."""
    fired, passed, kept = {}, {}, []
    left, top, width, height = filters.crop or (0, 0, events.width, events.height)
    for t, x, y, p in rows(events):
        is_inside = left <= x < left + width and top <= y < top + height
        if (x, y) in filters.hot_pixels or not is_inside:
            continue
        before, fired[x, y] = fired.get((x, y), -np.inf), t
        if t - before < (filters.refractory_us or 0):
            continue
        around = [(x + i, y + j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        latest, passed[x, y] = max(passed.get(pixel, -np.inf) for pixel in around), t
        if filters.background_us and t - latest >= filters.background_us:
            continue
        kept.append((t, (x - left) // filters.binning, (y - top) // filters.binning, p))
    return kept


@given(
    seed=st.integers(0, 99),
    chunks=st.integers(1, 20),
    filters=st.builds(
        Filters,
        hot_pixels=st.lists(st.tuples(st.integers(0, 10), st.integers(0, 6)), max_size=2),
        refractory_us=st.none() | st.integers(1, 30_000),
        background_us=st.none() | st.integers(1, 10_000),
        crop=st.none() | st.tuples(*[st.integers(0, 3)] * 2, st.integers(1, 8), st.integers(1, 4)),
        binning=st.integers(1, 3),
    ),
)
def test_any_chain_follows_the_definitions_however_the_clip_is_cut(seed, chunks, filters):
    events = random_events(seed, count=600)
    whole = filters(events)
    assert rows(whole) == one_at_a_time(events, filters)
    assert (whole.start_us, whole.end_us) == (events.start_us, events.end_us)
    assert (
        Events.join(map(Filtering(filters, events.sensor), InChunks(events, chunks).chunks()))
        == whole
    )


def test_the_noise_filters_keep_exactly_what_dv_processing_keeps():
    dv = pytest.importorskip("dv_processing")
    events, store = random_events(0, 5000, 23, 17, 100_000), dv.EventStore()
    for t, x, y, p in rows(events):
        store.push_back(t, x, y, bool(p))
    background = dv.noise.BackgroundActivityNoiseFilter((23, 17), timedelta(microseconds=700))
    for ours, theirs in [
        (Filters(background_us=700), background),
        (Filters(refractory_us=4000), dv.noise.LowPassFilter((23, 17), 250)),
    ]:
        theirs.accept(store)
        assert rows(ours(events)) == theirs.generateEvents().numpy().tolist()
        assert 1000 < len(ours(events)) < 4000


def test_crop_and_binning_make_a_new_sensor_with_sides_rounded_up():
    events = Events([0, 1, 2], [0, 345, 100], [0, 259, 10], [1, 0, 1], 346, 260)
    kept = Filters(crop=(100, 10, 246, 250), binning=4)(events)
    assert (kept.sensor, rows(kept)) == (Sensor(62, 63), [(1, 61, 62, 0), (2, 0, 0, 1)])


def test_a_lone_event_is_denoised_away_and_the_span_stays():
    kept = Filters(background_us=1000)(Events([5], [0], [0], [1], 3, 2, start_us=0, end_us=9))
    assert kept == Events([], [], [], [], 3, 2, start_us=0, end_us=9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"background_us": 0}, "background_us must be a whole number"),
        ({"refractory_us": 0.5}, "refractory_us must be a whole number"),
        ({"binning": None}, "binning must be a whole number"),
        ({"crop": (1, 2, 3)}, "x, y, width, height"),
        ({"crop": (-1, 0, 3, 3)}, "x, y, width, height"),
        ({"crop": (0, 0, 7, 11)}, "leaves the 11x7 sensor"),
        ({"crop": (0, 0, 0, 3)}, "is empty"),
        ({"hot_pixels": (3, 4)}, r"Each of hot_pixels is \[x, y\]"),
        ({"hot_pixels": [(3, 9)]}, r"\(3, 9\) is not on the 11x7 sensor"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(SpikingError, match=message):
        Filters(**settings)(random_events(0))


def test_hot_pixels_are_found_singly_and_in_pairs_but_a_line_is_not():
    busy = [(0, 0), (8, 5), (9, 5), *((4, y) for y in range(7))]
    x, y = np.transpose(busy * 100)
    noise = random_events(1)
    lit = Events(np.arange(len(x)) * 100, x, y, x % 2, 11, 7)
    found = find_hot_pixels([noise, lit])
    assert set(found) - {(4, 0), (4, 6)} == {(0, 0), (8, 5), (9, 5)}  # a line's ends may pass
    assert find_hot_pixels([noise]) == []


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        ("stretch", [(0, 0), (1, 1), (3, 3)]),
        ("scale", [(1, 1)]),
        ("crop", [(0, 1)]),
    ],
)
def test_a_wide_sensor_is_mapped_onto_a_square_one_about_its_centre(fit, expected):
    events = Events([0, 1, 2], [0, 6, 15], [0, 3, 7], [1, 1, 1], 16, 8)
    mapped = SensorMap(Sensor(4, 4), fit)(events)
    assert list(zip(mapped.x.tolist(), mapped.y.tolist(), strict=True)) == expected
    assert mapped.sensor == Sensor(4, 4)
