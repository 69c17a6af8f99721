import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from spiking.events import Events
from spiking.transforms.region import Follow

CROSS = np.tile([[0, -2, 2, 0, 0], [0, 0, 0, -2, 2]], 200)
TIMES = np.arange(1000)


def places(events):
    return set(zip(events.x.tolist(), events.y.tolist(), strict=True))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(2, 637), st.integers(2, 477))
def test_a_shape_lands_in_the_middle_wherever_it_was(x, y):
    events = Events(TIMES, CROSS[0] + x, CROSS[1] + y, TIMES % 2, 640, 480)
    assert places(Follow(9, 9, 10**6)(events)) == {(4, 4), (2, 4), (6, 4), (4, 2), (4, 6)}


def test_far_more_noise_than_signal_does_not_move_the_region():
    noise = np.random.default_rng(0).integers(0, 400, (2, 20_000))
    x, y = np.hstack([CROSS + np.array([[50], [300]]), noise])
    kept = Follow(9, 9, 10**6)(Events(0 * x, x, y, 0 * x, 400, 400))
    assert np.count_nonzero((kept.x == 4) & (kept.y == 4)) >= 200


def test_a_tracked_shape_stands_still():
    events = Events(TIMES, CROSS[0] + 20 + TIMES // 10, CROSS[1] + 30, TIMES % 2, 640, 480)
    tracked = Follow(15, 15, 50)(events)
    assert len(tracked) == 1000
    assert np.abs(tracked.x - CROSS[0] - 7)[25:-25].max() <= 1


def test_an_empty_clip_keeps_its_span():
    empty = Events([], [], [], [], 640, 480, start_us=5, end_us=50)
    assert Follow(9, 7, 10)(empty) == Events([], [], [], [], 9, 7, start_us=5, end_us=50)
