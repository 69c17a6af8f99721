import numpy as np
import pytest

from spiking import Events, compare
from spiking.transforms.disturbances import at_speed, with_drops, with_noise
from tests.moving_bars import bar
from tests.tiny import Tiny


def rows(events):
    return list(zip(*(getattr(events, name).tolist() for name in "txyp"), strict=True))


def test_noise_adds_valid_events_and_drops_only_remove():
    events, random = bar("left", 0), np.random.default_rng(0)
    noisy, thinned = with_noise(events, 0.5, random), with_drops(events, 0.75, random)
    assert len(noisy) == 1200 and set(rows(events)) < set(rows(noisy))
    assert Events(noisy.t, noisy.x, noisy.y, noisy.p, 20, 12, start_us=0, end_us=80_000) == noisy
    assert len(thinned) == pytest.approx(200, abs=40) and set(rows(thinned)) < set(rows(events))


def test_speed_scales_the_times_from_the_start():
    events = Events([110, 199], [0, 1], [0, 0], [1, 0], start_us=100, end_us=200)
    fast, slow = at_speed(events, 2), at_speed(events, 0.5)
    assert (fast.t.tolist(), fast.end_us, slow.t.tolist(), slow.end_us) == (
        [105, 149],
        150,
        [120, 298],
        300,
    )


class Counting(Tiny):
    """It has no answer for a clip of over 30 events, or of under 8."""

    def evidence(self, clips):
        return super().evidence(clips) * np.array([[8 <= len(one.events()) <= 30] for one in clips])


def test_a_comparison_measures_each_disturbance(class_folders):
    model = Counting(hot_pixels=False, trim=False, region="sensor")
    robustness = compare(class_folders, {"it": model}, folds=2).models["it"].robustness
    assert robustness["noise"] == [(0, 1), (0.1, 1), (0.3, 1), (1, 0)]
    assert dict(robustness["drops"])[0.75] < 0.5 < dict(robustness["drops"])[0.25]
    assert {accuracy for _, accuracy in robustness["speed"]} == {1}
