import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spiking
from spiking.evaluate.timing import spectrum
from spiking.events import Events
from spiking.transforms.refresh import remove_refresh


@given(st.lists(st.integers(0, 10**6), max_size=50), st.sampled_from([0, 2**53]))
def test_only_the_times_between_the_first_and_last_change(times, origin_us):
    places = np.arange(len(times))
    events = Events(origin_us + np.array(sorted(times), int), places, places // 2, places % 2)
    retimed = remove_refresh(events)
    assert (np.diff(retimed.t) >= 0).all()
    assert retimed == Events(retimed.t, events.x, events.y, events.p)
    assert (retimed.start_us, retimed.end_us) == (events.start_us, events.end_us)


def test_a_60_hz_rhythm_goes_and_the_seed_fixes_the_result():
    random = np.random.default_rng(0)
    t = np.sort(random.integers(0, 72, 50_000) * 1e6 // 60 + random.integers(0, 6000, 50_000))
    events = Events(t, *np.zeros((3, len(t)), int))
    assert spectrum(events).line()[0] == pytest.approx(60, abs=1)
    assert spectrum(remove_refresh(events)).line() is None
    assert (
        remove_refresh(events, seed=1) == remove_refresh(events, seed=1) != remove_refresh(events)
    )


def test_the_75_hz_monitor_of_mnist_dvs_goes(real_data):
    paths = sorted((real_data / "mnist_dvs").glob("*.aedat"))
    assert len(paths) == 6
    for events in map(spiking.read, paths):
        assert spectrum(events).line()[0] == pytest.approx(75, abs=1)
        assert spectrum(remove_refresh(events)).line() is None
