import numpy as np
import pytest

import spiking
from spiking import SpikingError
from spiking.models.seen import are_among
from tests.moving_bars import bars
from tests.tiny import Tiny, column

SMALL = {"channels": (8,), "memory": 0, "steps": 4, "side": 20, "region": "sensor", "epochs": 25}
CLIPS, LABELS = bars(16)
SWAPPED = LABELS[::-1]
FRESH, FRESH_LABELS = bars(10, seed=1)


def student(**settings):
    return spiking.model("snn", **SMALL | settings)


@pytest.fixture(scope="module")
def teacher_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("teacher") / "teacher.safetensors"
    spiking.model("cnn", **SMALL).fit(CLIPS, LABELS).save(path)
    return path


@pytest.mark.parametrize(("steps", "seen"), [(4, "each augmented batch"), (5, "the clips, since")])
def test_a_student_learns_the_teachers_answers_and_not_the_labels(teacher_file, steps, seen):
    taught = student(teacher=teacher_file, teacher_weight=1, steps=steps)
    taught.is_trained = False  # it is meant to miss its own labels
    taught.fit(CLIPS, SWAPPED)
    assert taught.score(FRESH, FRESH_LABELS) == 1
    assert f"labelled {seen}" in taught.notes()[0]


def test_a_named_teacher_gets_the_students_clips_input_and_changes(tmp_path):
    taught = student(teacher="cnn", epochs=2, rotation=3, crop=(0, 0, 16, 12), compress=True)
    teacher = taught.fit(CLIPS, LABELS).teacher_.model
    assert teacher.training_digests_ == taught.training_digests_
    assert (len(teacher.history_), teacher.rotation) == (2, 3)
    filtered = taught.preprocess(FRESH)[0]
    np.testing.assert_array_equal(teacher.inputs(filtered), taught.inputs(FRESH[0]))
    taught.save(tmp_path / "student.safetensors")
    (note,) = spiking.load(tmp_path / "student.safetensors").notes()
    assert "teacher cnn" in note and "a part of this training" in note and "each augmented" in note


def test_any_model_can_teach_and_its_other_classes_are_left_out():
    clips = [column(x, seed=seed) for x in (1, 5, 9) for seed in range(4)]
    teacher = Tiny(region="sensor").fit(clips, np.repeat(["a", "b", "c"], 4))
    taught = spiking.model("cnn", teacher=teacher, teacher_weight=0.5, epochs=1)
    taught.fit(clips[:4] + clips[8:], np.repeat(["c", "a"], 4))
    assert taught.teacher_.clip_targets(np.repeat([0, 1], 4)).round(3).tolist() == (
        [[1, 0]] * 4 + [[0, 1]] * 4
    )
    assert taught.teacher_.clip_targets(np.repeat([1, 0], 4)) == pytest.approx(0.5)
    assert are_among(clips, taught.training_digests_).all()


def test_a_teacher_that_has_seen_test_clips_is_refused_before_any_training(teacher_file):
    with pytest.raises(SpikingError, match=r"teacher.safetensors was trained on 8 of the 8 test"):
        spiking.compare(
            spiking.Dataset(CLIPS, LABELS), {"snn": student(teacher=teacher_file)}, folds=2
        )


def test_the_report_names_the_teacher(teacher_file, tmp_path):
    models = {"snn": student(teacher=str(teacher_file), epochs=1)}
    results = spiking.compare(spiking.Dataset(FRESH, FRESH_LABELS), models, folds=2, costs=False)
    spiking.write_report(results, tmp_path / "report.html")
    assert "learned from the teacher teacher.safetensors" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("teacher", "message"),
    [("cnm", "Did you mean 'cnn'"), ("none.safetensors", "does not exist"), (3, "its name or")],
)
def test_a_wrong_teacher_is_refused(teacher, message):
    with pytest.raises(SpikingError, match=message):
        student(teacher=teacher).fit(CLIPS, LABELS)


def test_a_teacher_must_know_the_classes(teacher_file):
    with pytest.raises(SpikingError, match=r"does not know the classes \['up'\]"):
        student(teacher=teacher_file).fit(CLIPS, ["left", "up"] * 8)
