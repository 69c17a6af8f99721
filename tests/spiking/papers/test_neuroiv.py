import csv
import json

import numpy as np
import pytest

from spiking.data import Dataset
from spiking.data.gestures import gestures
from spiking.errors import SpikingError
from spiking.models import model
from spiking.papers.neuroiv import TASKS, published, reproduce
from spiking.papers.neuroiv.protocol import _models_for
from spiking.papers.neuroiv.study import StudyRunner
from spiking.papers.neuroiv.tasks import in_low_light, quick_subset, split_tasks
from tests.tiny import column


def described(labels, subjects=None, **tags):
    return Dataset([column(1) for _ in labels], labels, subjects, tags=tags, name="mine")


def test_the_published_figures_agree_with_each_other():
    assert [len(task.classes) for task in TASKS.values()] == [2, 5, 16]
    for task, row in published.TABLE_5.items():
        for name, accuracy in row.items():
            assert published.TABLE_7[task][name, "events"] == pytest.approx(accuracy, abs=0.051)


@pytest.mark.parametrize(
    ("labels", "tags", "expected"),
    [
        (["04_move_left", "to the LEFT", "V"], {}, {"gaze": 1, "gesture": 2}),
        (["V", "cat"], {}, {"mine": 2}),
        (["a", "b"], {"task": ["Driver Drowsiness", "pets"]}, {"drowsiness": 1, "pets": 1}),
        (["a", "b"], {"task": ["gaze 1", "gaze 2"]}, {"gaze 1": 1, "gaze 2": 1}),
    ],
)
def test_tasks_come_from_the_tag_or_the_classes(labels, tags, expected):
    tasks = split_tasks(described(labels, **tags))
    assert {name: len(part) for name, part in tasks.items()} == expected


def test_light_tags():
    data = described(list("abcd"), light=["Low light", "normal", "", "NIGHT"])
    assert in_low_light(data).tolist() == [True, False, False, True]
    with pytest.raises(SpikingError, match="'yellow' is neither"):
        in_low_light(described(["a"], light=["yellow"]))


def test_the_quick_part_keeps_every_class_of_ten_subjects():
    part = quick_subset(described(["a", "b"] * 150, np.arange(300) // 10), seed=0)
    assert (len(set(part.subjects)), len(part), part.classes) == (10, 40, ["a", "b"])


def test_the_plan_shares_runs_and_keeps_low_light_subjects_unseen():
    runner = StudyRunner("gesture", gestures(), {"cnn-lstm": model("cnn-lstm")}, True, seed=0)
    assert len(runner.runs) == 12 + 4
    assert runner.by_window["frq", 50] == "cnn-lstm"
    assert runner.runs[runner.by_window["sae", 70]].window_us == 70_000
    assert set(runner.low.subjects) == set(runner.test.subjects)
    assert (set(runner.data.tags["light"]), set(runner.low.tags["light"])) == ({"normal"}, {"low"})


def test_it_runs_what_the_data_allows_and_resumes(tmp_path, capsys):
    data = gestures(subjects=3, takes=1)
    data = data.subset(np.isin(data.labels, ["MoveUp", "MoveDown"]))
    for recording in data.recordings:
        recording.frame_sources = {"rgb": recording.frame_sources["rgb"]}
    options = {"models": ["c3d"], "quick": True, "settings": {"epochs": 1, "frames": 2}}
    page = reproduce(data, tmp_path, **options).read_text()
    assert "simulated" in page
    assert "Not the paper&#39;s size" in page
    assert "Table IV needs cnn-lstm" in page
    found = json.loads((tmp_path / "neuroiv.json").read_text())["tasks"]["gesture"]
    assert set(found["accuracy"]["c3d"]) == {"events", "rgb", "fused"}
    _, events, rgb = csv.reader((tmp_path / "table6.csv").read_text().splitlines())
    assert events[3] == f"{100 * found['accuracy']['c3d']['events']:.1f} (89.0)"
    assert rgb[4] == f"{100 * found['low_light_accuracy']['c3d']['rgb']:.1f} (20.4)"

    capsys.readouterr()
    reproduce(data, tmp_path, **options)
    assert "Reusing 2 finished runs of 2" in capsys.readouterr().err


def test_a_model_s_own_setting_beats_a_general_one_which_beats_the_quick_one():
    settings = {"c3d.epochs": 3, "epochs": 2, "channels": 8}
    models = _models_for("gaze", ["c3d", "lrcn", "snn"], True, 0, settings)
    assert [models[name].epochs for name in ("c3d", "lrcn")] == [3, 2]
    assert (models["lrcn"].width, models["snn"].channels) == (0.125, (8,))


def test_a_bad_setting_is_refused_before_anything_is_written(tmp_path):
    for settings in ({"c3d.modality": "rgb"}, {"c3d.widht": 1}):
        with pytest.raises(SpikingError):
            reproduce("gestures", tmp_path / "out", settings=settings)
    assert not (tmp_path / "out").exists()
