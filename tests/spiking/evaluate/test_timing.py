import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking.evaluate.survey import scan
from spiking.evaluate.timing import excerpt, mean_rate, spectrum
from spiking.events import Events


def at(times, start_us=0, end_us=None):
    return Events(times, *np.zeros((3, len(times)), int), start_us=start_us, end_us=end_us)


class Chunked:
    def __init__(self, events, cuts_us):
        self.whole, self.edges = events, [events.start_us, *sorted(cuts_us), events.end_us]

    def chunks(self):
        return map(self.whole.between, self.edges, self.edges[1:])


RANDOM = at(np.sort(np.random.default_rng(0).integers(500, 2_000_500, 40_000)), 500, 2_000_500)


def test_rate_is_the_mean_and_deviation_over_the_clips_that_still_run():
    steady = [at(np.arange(0, end, gap), 0, end) for gap, end in [(25, 250), (125, 500), (5, 750)]]
    rate = mean_rate([scan(clip).rate for clip in steady])
    assert rate.bin_us == 125
    assert rate.mean_hz == pytest.approx([248_000 / 3] * 2 + [104_000] * 2)
    assert rate.deviation_hz[-1] == 96_000


def test_a_clip_of_a_year_takes_no_more_bins():
    rate = mean_rate([scan(at([0, 3 * 10**13])).rate])
    assert 128 <= len(rate.mean_hz) <= 256


def test_random_events_have_power_one_and_no_line():
    assert np.mean(spectrum(RANDOM).power) == pytest.approx(1, abs=0.15)
    assert spectrum(RANDOM).line() is None


@pytest.mark.parametrize("clip", [at([]), at([], 0, 10**6), at([0]), at([0, 900]), at([0, 4000])])
def test_clips_that_are_too_short_or_empty_have_no_line(clip):
    assert spectrum(clip).line() is None


@given(st.lists(st.integers(500, 2_000_500), max_size=6))
def test_chunking_changes_nothing(cuts_us):
    chunked = Chunked(RANDOM, cuts_us)
    assert spectrum(chunked) == spectrum(RANDOM)
    counts, _ = np.histogram(RANDOM.t, 500 + 8000 * np.arange(251))
    assert mean_rate([scan(chunked).rate]).mean_hz == pytest.approx(counts / 0.008)
    assert Events.join(excerpt(chunked, 700_000, 1000)) == RANDOM.between(1500, 701_500)
