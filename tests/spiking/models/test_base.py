import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from tests.tiny import HEIGHT, WIDTH, Tiny, column

CLIPS = [column(9), column(1), column(9, seed=1), column(1, seed=1)]
LABELS = ["right", "left", "right", "left"]
EMPTY = Events([], [], [], [], WIDTH, HEIGHT)


@pytest.fixture
def fitted():
    return Tiny().fit(CLIPS, LABELS)


def test_fit_sorts_the_classes_and_hands_on_groups_and_validation():
    model = Tiny().fit(iter(CLIPS), LABELS, list("aabb"), validation=([column(9)], ["right"]))
    training, validation = model.seen_
    assert model.classes_.tolist() == ["left", "right"]
    assert training.targets.tolist() == [1, 0, 1, 0]
    assert training.groups.tolist() == list("aabb")
    assert validation.targets.tolist() == [1]


def test_label_and_probability_follow_the_evidence(fitted):
    mixed = Events([0, 1, 2, 3], [1, 9, 9, 9], [0] * 4, [1] * 4)
    assert fitted.predict_proba([mixed]).tolist() == [[0.25, 0.75]]
    assert [values.tolist() for values in fitted.classify([mixed])] == [["right"], [0.75]]


@pytest.mark.parametrize(
    ("labels", "nothing"), [(LABELS, ""), ([1, 0, 1, 0], -1), ([1, -1, 1, -1], -2)]
)
def test_silence_is_no_vote_for_the_first_class(labels, nothing):
    model = Tiny().fit(CLIPS, labels)
    assert model.predict([EMPTY, column(1)]).tolist() == [nothing, labels[1]]
    assert model.classify([EMPTY])[1].tolist() == [0]
    assert model.predict_proba([EMPTY]).tolist() == [[0.5, 0.5]]
    assert model.score([EMPTY, column(1)], [labels[1]] * 2) == 0.5


def test_labels_from_a_data_frame_stay_text():
    assert Tiny().fit(CLIPS, np.array(LABELS, object)).predict([EMPTY]).tolist() == [""]


def test_no_clips_give_no_labels_and_no_costs(fitted):
    with pytest.raises(SpikingError, match="at least one"):
        fitted.costs([])
    assert fitted.predict([]).shape == (0,)
    assert fitted.predict_proba([]).shape == (0, 2)


def test_clips_without_a_size_share_the_smallest_that_holds_them_all():
    model = Tiny().fit([Events([0], [7], [0], [1]), Events([0], [0], [2], [1])], ["a", "b"])
    assert model.sensor_ == Sensor(8, 3, declared=False)
    assert [chunk.width for clip in model.seen_[0].clips for chunk in clip.chunks()] == [8, 8]


@pytest.mark.parametrize(
    ("clip", "cause"),
    [(column(1, width=20), "It is 20x5. Use a"), (Events([0], [WIDTH], [0], [1]), "An event at x")],
)
def test_a_clip_from_another_sensor_is_refused(fitted, clip, cause):
    with pytest.raises(SpikingError, match=f"does not fit this model's 12x5 sensor. {cause}"):
        fitted.predict([clip])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((CLIPS, ["a"] * 4), "two classes"),
        (([], []), "two classes"),
        ((CLIPS, ["a", "b", "b", np.nan]), "Every label"),
        ((CLIPS, ["a", "b", "b", None]), "Every label"),
        ((CLIPS, ["a", "b", "b", ""]), "Every label"),
        ((CLIPS, [0, 1, 1, np.nan]), "Every label"),
        ((CLIPS, [b"a", b"b"] * 2), "decode any bytes"),
        ((CLIPS, LABELS[:3]), "4 clips need as many"),
        ((CLIPS, LABELS, ["a"]), "4 clips need as many"),
        ((["a.bin", "b.bin"], ["a", "b"]), "not str"),
        ((CLIPS[0], ["a"]), r"pass \[clip\]"),
        (([column(1), column(1, width=20)], ["a", "b"]), "Sensor sizes differ"),
        ((CLIPS, LABELS, None, ([column(1)], ["up"])), "have no training clips"),
    ],
)
def test_bad_training_input_is_refused(arguments, message):
    with pytest.raises(SpikingError, match=message):
        Tiny().fit(*arguments)


def test_a_failed_fit_leaves_no_half_trained_model(fitted, tmp_path):
    with pytest.raises(RuntimeError):
        fitted.set_params(trouble="crash").fit(CLIPS, list("abab"))
    with pytest.raises(NotFittedError):
        fitted.predict(CLIPS)
    with pytest.raises(NotFittedError):
        fitted.save(tmp_path / "model.safetensors")


def test_scikit_learn_can_search_and_cross_validate():
    assert cross_val_score(Tiny(), CLIPS, LABELS, cv=2).tolist() == [1, 1]
    search = GridSearchCV(Tiny(), {"trouble": ["silent", ""]}, cv=2).fit(CLIPS, LABELS)
    assert search.best_params_ == {"trouble": ""}


def test_a_fitted_model_can_be_sent_to_another_process(fitted):
    assert pickle.loads(pickle.dumps(fitted)).predict(CLIPS).tolist() == LABELS
