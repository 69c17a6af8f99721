from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spiking.events import Events, Sensor
from spiking.transforms.idle import IdleTrim
from spiking.transforms.preprocessing import Preprocessing

TRIM = IdleTrim(longest_us=1200, bin_us=100, peak=50)
HOUR_US = 3600 * 10**6


def clip(times, end_us):
    t = np.sort(np.concatenate(times))
    return Events(t, t % 4, t % 3, t % 2, 4, 3, start_us=0, end_us=end_us)


def burst(start_us, every_us=2):
    return np.arange(start_us, start_us + 1000, every_us)


def trimmed(events, trim=TRIM):
    return Preprocessing(Sensor(4, 3), trim=trim)(events).events()


def test_noise_before_and_after_the_action_is_cut():
    events = clip([np.arange(0, 9000, 70), burst(5000)], 9000)
    assert trimmed(events) == events.between(5000, 6000)


def test_the_usual_lead_and_tail_are_kept():
    events = clip([burst(5000)], 9000)
    assert trimmed(events, IdleTrim(1200, 100, 50, 200, 300)) == events.between(4800, 6300)


@pytest.mark.parametrize(
    "events",
    [clip([burst(100)], 1200), clip([np.arange(0, 9000, 2)], 9000), clip([np.arange(0)], 9000)],
    ids=["short", "steady", "empty"],
)
def test_a_clip_with_nothing_to_cut_is_unchanged(events):
    assert trimmed(events) == events


def test_a_pause_of_hours_becomes_one_bin():
    result = trimmed(clip([burst(0), burst(2 * HOUR_US)], 2 * HOUR_US + 1000))
    assert (len(result), result.start_us, result.end_us) == (1000, 0, 2100)
    assert result.t[500] == 1100


def test_a_long_flash_does_not_hide_the_action():
    flash = np.repeat(np.arange(500), 20)
    assert len(trimmed(clip([flash, burst(8000)], 9000))) == len(flash) + 500


def test_a_blip_far_from_the_action_is_dropped():
    events = clip([np.arange(100, 120), burst(8000)], 9000)
    assert trimmed(events) == events.between(8000, 9000)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sets(st.integers(1, 19_999), max_size=6))
def test_the_result_does_not_depend_on_the_chunks(cuts):
    events = clip([np.arange(0, 20_000, 90), burst(3000), burst(15_000)], 20_000)
    edges = [0, *sorted(cuts), 20_000]
    chunks = list(map(events.between, edges, edges[1:]))
    parts = list(TRIM(chunks, chunks))
    assert Events.join(parts) == trimmed(events)
    assert all(a.end_us == b.start_us for a, b in pairwise(parts))
