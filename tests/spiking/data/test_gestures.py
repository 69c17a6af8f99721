import pickle

import numpy as np
import pytest

import spiking
from spiking.data.gestures import gestures
from spiking.data.splits import make_folds
from spiking.errors import SpikingError
from spiking.simulate.gesture import PAIRS, Gesture, Subject


def test_the_built_in_set_splits_by_subject():
    data = spiking.dataset("gestures")
    (fold,) = make_folds(data).folds
    assert data.simulated
    assert set(data.tags["light"]) == {"normal", "low"}
    sides = fold.train, fold.validation, fold.test
    assert [len(set(data.subjects[side])) for side in sides] == [8, 0, 2]


def test_a_take_is_the_same_everywhere_and_unlike_the_next():
    first, second = gestures(subjects=1).recordings[:2]
    sent = pickle.loads(pickle.dumps(first))
    assert first.sensor[:2] == (346, 260)
    assert sent.events() == first.events() != second.events()
    np.testing.assert_array_equal(sent.frames("rgb", 3), first.frames("rgb")[[4, 12, 20]])


@pytest.mark.parametrize(("name", "axis", "sign"), [("MoveRight", "x", 1), ("MoveUp", "y", -1)])
def test_the_hand_moves_as_named(name, axis, sign):
    events = Gesture(name).events()
    assert sign * np.corrcoef(events.t, getattr(events, axis))[0, 1] > 0.7


@pytest.mark.parametrize("pair", PAIRS)
def test_only_time_tells_a_pair_apart(pair):
    takes = [Gesture(name, Subject.drawn((3,))).events() for name in pair]
    one, other = (spiking.encode(take, "count", bins=2, downsample=16) for take in takes)
    assert np.corrcoef(one.sum(0).ravel(), other.sum(0).ravel())[0, 1] > 0.99
    assert np.corrcoef(one.ravel(), other.ravel())[0, 1] < 0.85


def test_frames_show_the_hand_where_the_events_are():
    take = Gesture("MoveRight")
    near = take.frames("depth")[8, 0] < 600
    events = take.events().between(200_000, 225_000)
    assert np.nonzero(near)[1].mean() == pytest.approx(events.x.mean(), abs=15)


def test_low_light_darkens_only_the_passive_cameras():
    bright, dim = Gesture("Pinch"), Gesture("Pinch", light=0.1)
    assert dim.frames("rgb", 1).mean() < 0.4 * bright.frames("rgb", 1).mean()
    np.testing.assert_array_equal(dim.frames("infrared", 1), bright.frames("infrared", 1))


def test_an_unknown_gesture_is_refused():
    with pytest.raises(SpikingError, match="Did you mean 'Pinch'"):
        Gesture("pinch")
