from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking import Events, SpikingError
from spiking.simulate import DVS, light

IDEAL = DVS(0.2, 0.3, mismatch=0, refractory_us=0, leak_hz=0, shot_hz=0, dark=1e-6)


def one_pixel(*levels):
    """Frames of a 3x2 sensor in which only x = 2, y = 0 changes."""
    frames = np.ones((len(levels), 2, 3))
    frames[:, 0, 2] = np.exp(levels)
    return frames


def test_crossings_are_interpolated():
    events = IDEAL.film(one_pixel(0, 0.5, -0.3), [1000, 2000, 2800])
    assert np.allclose(events.t, [1400, 1800, 2400, 2700], atol=1)
    assert events.p.tolist() == [1, 1, 0, 0]
    assert set(zip(events.x, events.y, strict=True)) == {(2, 0)}


def test_a_refractory_crossing_is_lost_but_moves_the_reference():
    events = replace(IDEAL, refractory_us=300).film(one_pixel(0, 0.9, 1.1), [0, 900, 1100])
    assert np.allclose(events.t, [200, 600, 1000], atol=1)


def test_the_low_pass_filter_delays_a_step():
    times = np.arange(0, 30_000, 10)
    events = replace(IDEAL, response_us=5000).film(one_pixel(0, 0.5), times, shown=times > 0)
    assert np.allclose(events.t, -5000 * np.log([0.6, 0.2]), atol=2)


def test_mismatch_belongs_to_the_camera():
    def first_thresholds(dvs, seed):
        events = dvs.film(
            np.exp([0, 1.0])[:, None, None] * np.ones((40, 50)), [0, 10**6], seed=seed
        )
        return events.t[np.unique(events.y * 50 + events.x, return_index=True)[1]] / 1e6

    camera = replace(IDEAL, mismatch=0.1)
    thresholds = first_thresholds(camera, 0)
    assert (thresholds.mean(), thresholds.std()) == pytest.approx((0.2, 0.02), rel=0.05)
    assert np.array_equal(thresholds, first_thresholds(camera, 1))
    assert not np.array_equal(thresholds, first_thresholds(replace(camera, serial=1), 0))


@pytest.mark.parametrize(
    ("noise", "grey", "rate_hz", "on_share"),
    [({"leak_hz": 2}, 0.5, 2, 1), ({"shot_hz": 8}, 0.0, 8, 0.5), ({"shot_hz": 8}, 1.0, 2, 0.5)],
)
def test_a_still_scene_gives_noise_at_its_rate(noise, grey, rate_hz, on_share):
    events = replace(IDEAL, **noise).film(np.full((2, 50, 60), grey), [0, 1_300_000])
    assert len(events) / (50 * 60 * 1.3) == pytest.approx(rate_hz, rel=0.04)
    assert events.p.mean() == pytest.approx(on_share, abs=0.02)


@given(st.integers(0, 10_000), st.integers(1, 40), st.integers(1, 9))
def test_a_stream_equals_one_film_and_is_valid(seed, width, height):
    random = np.random.default_rng(seed)
    frames, times = random.random((6, height, width)), random.integers(1, 5000, 6).cumsum()
    camera = DVS(0.05, 0.05, shot_hz=0, response_us=700)
    whole = camera.film(frames, times, seed=seed)
    assert whole == Events.join(camera.stream(zip(times, frames, strict=True), seed=seed))
    span = {"start_us": times[0], "end_us": times[-1]}
    assert whole == Events(whole.t, whole.x, whole.y, whole.p, width, height, **span)


def test_light_undoes_gamma_and_weighs_colours():
    assert np.allclose(light(np.uint8([[0, 128, 255]])), [[0, 0.21952, 1]], atol=1e-5)
    assert np.allclose(light(np.uint8([[[0, 255, 0], [255] * 3]])), [[0.7152, 1]])


@pytest.mark.parametrize(
    ("frames", "times", "message"),
    [
        (np.ones((2, 2, 2), np.uint8), [0, 1], "light converts"),
        (np.full((2, 2, 2), np.nan), [0, 1], "finite"),
        (np.ones((2, 2, 2)), [5, 5], "must increase"),
        (np.ones((2, 2, 2)), [0.0, 0.5], "whole microseconds"),
        (np.ones((2, 2, 2)), [0, 1, 2], "needs one of the frames"),
    ],
)
def test_bad_frames_are_refused(frames, times, message):
    with pytest.raises(SpikingError, match=message):
        DVS().film(frames, times)
