import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking.evaluate.statistics import (
    EIGHT_STATISTICS,
    Statistics,
    StatisticsAccumulator,
    statistics,
)
from spiking.events import Events


def test_values_worked_by_hand():
    events = Events(t=[0, 1, 2, 9], x=[1, 1, 3, 3], y=[0, 0, 0, 4], p=[1, 1, 1, 0])
    assert statistics(events) == pytest.approx((4, 3, 1, 3, 2, 1, 1, 3**0.5, 2, 4, 10))


def test_the_first_eight_are_the_papers():
    assert tuple(EIGHT_STATISTICS.values()) == Statistics._fields[:8]


def test_values_stay_finite_without_events_or_without_off_events():
    assert statistics(Events([], [], [], [])) == (0,) * 11
    assert statistics(Events([0, 1], [0, 0], [0, 0], [1, 1])).on_off_ratio == 2


@given(st.integers(0, 2**16), st.integers(0, 1000))
def test_chunks_give_numpys_values_for_the_whole(seed, cut_us):
    random = np.random.default_rng(seed)
    t, x, y, p = (random.integers(0, high, 200) for high in (1000, 346, 260, 2))
    events = Events(np.sort(t), x, y, p, 346, 260, start_us=0, end_us=1000)
    accumulator = StatisticsAccumulator()
    accumulator.add(events.between(0, cut_us))
    accumulator.add(events.between(cut_us, 1000))
    counts = (200, p.sum(), 200 - p.sum(), p.sum() / (200 - p.sum()))
    places = (x.mean(), y.mean(), x.std(), y.std(), np.ptp(x), np.ptp(y))
    assert accumulator.statistics() == pytest.approx((*counts, *places, 1000))
