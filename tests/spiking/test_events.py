import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking import Events, SpikingError
from spiking.events import Sensor, common_sensor


def test_size_and_span_default_to_what_the_events_reach():
    events = Events([5, 9], [2, 0], [0, 1], [1, 0])
    assert events.sensor == Sensor(3, 2, declared=False)
    assert (events.start_us, events.end_us, events.duration_us) == (5, 10, 5)


@pytest.mark.parametrize("p", [[0, 1], [-1, 1], [False, True], [-1.0, 1.0]])
def test_off_stays_off(p):
    assert Events([0, 1], [0, 0], [0, 0], p).p.tolist() == [0, 1]


def test_narrow_coordinates_cannot_wrap():
    events = Events([0], np.int16([345]), np.uint16([259]), [1], 346, 260)
    assert events.y * events.width + events.x == 89959
    assert events.x - 346 == -1


@pytest.mark.parametrize(
    ("t", "unit", "expected"),
    [(1.5, "s", 1_500_000), (2, "ms", 2000), (3000, "ns", 3), (7.0, None, 7)],
)
def test_time_units(t, unit, expected):
    assert Events([t], [0], [0], [0], time_unit=unit).t[0] == expected


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"t": [0.5, 1.5]}, "time_unit"),
        ({"t": [2, 1]}, "goes back"),
        ({"t": [0, np.nan]}, "NaN"),
        ({"t": [0]}, "equally long"),
        ({"x": [0, 346]}, "x = 346"),
        ({"y": [-1, 0]}, "y = -1"),
        ({"x": [0.5, 1]}, "fractions"),
        ({"p": [1, 2]}, "Polarity"),
        ({"p": [0, -1]}, "Polarity"),
        ({"width": 10**6}, "8192"),
        ({"height": None}, "both"),
        ({"end_us": 1}, "must hold every event"),
    ],
)
def test_bad_columns_are_refused(changed, message):
    sound = {"t": [0, 1], "x": [0, 1], "y": [0, 1], "p": [0, 1], "width": 346, "height": 260}
    with pytest.raises(SpikingError, match=message):
        Events(**sound | changed)


def test_events_are_apart_from_the_arrays_they_came_from():
    t = np.array([1, 2])
    events = Events(t, [0, 0], [0, 0], [1, 1])
    t[0] = 2
    for copy in (events, pickle.loads(pickle.dumps(events))):
        assert copy.t.tolist() == [1, 2]
        with pytest.raises(ValueError, match="read-only"):
            copy.x[0] = 9999


@given(st.lists(st.integers(0, 99), max_size=30), st.integers(0, 100))
def test_cutting_anywhere_and_joining_loses_nothing(times, cut):
    zeros = [0] * len(times)
    events = Events(sorted(times), zeros, zeros, zeros, 3, 2, start_us=0, end_us=100)
    before, after = events.between(0, cut), events.between(cut, 100)
    assert len(before) == sum(time < cut for time in times)
    assert Events.join([before, after]) == events


def test_a_declared_size_holds_smaller_clips_and_no_others():
    small, wide = Events([0], [1], [1], [1]), Events([0], [9], [0], [1])
    declared = Events([0], [0], [0], [1], 4, 4)
    assert common_sensor([small, wide]) == Sensor(10, 2, declared=False)
    assert common_sensor([small, declared]) == Sensor(4, 4)
    with pytest.raises(SpikingError, match="sizes differ"):
        common_sensor([wide, declared])
    with pytest.raises(SpikingError, match="x = 9"):
        wide.on_sensor(declared.sensor)


def test_a_mask_or_a_slice_selects_events_and_keeps_the_span():
    events = Events([1, 2, 3], [0, 1, 2], [0, 0, 1], [1, 0, 1], 4, 3, start_us=0, end_us=9)
    on = Events([1, 3], [0, 2], [0, 1], [1, 1], 4, 3, start_us=0, end_us=9)
    assert events[events.p == 1] == events[::2] == events[[0, 2]] == on
    assert len(events[[]]) == len(events[events.x > 5]) == 0
    for wrong, message in ((0, "with a mask"), ([True], "Cannot select"), ([2, 0], "goes back")):
        with pytest.raises(SpikingError, match=message):
            events[wrong]
    assert np.array([events, events], object).shape == (2,)


def test_a_plot_shows_each_polarity_at_its_pixel():
    from matplotlib.figure import Figure

    axes = Events([1, 2], [3, 0], [0, 2], [1, 0], 4, 3).plot(Figure().add_subplot())
    pixels = axes.images[0].get_array()
    assert (pixels[0, 3].tolist(), pixels[2, 0].tolist()) == ([255, 170, 50], [60, 150, 255])
    assert axes.get_title() == "2 events in 2 µs"
