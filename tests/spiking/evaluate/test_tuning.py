from typing import ClassVar

import numpy as np
import pytest

from spiking import Dataset, SpikingError, compare, dataset
from spiking.cli.settings import tuned_values
from spiking.data.inner_folds import inner_folds
from spiking.transforms.preprocessing import original_clip
from tests.tiny import Tiny, column


class Picky(Tiny):
    """Its answers are the worse, the further `rate` is from 0.1. It notes the clips it meets."""

    rate: float = 1.0
    met: ClassVar[list] = []

    def evidence(self, clips):
        evidence = super().evidence(clips)
        self.met.append((self.rate, {str(original_clip(clip)) for clip in clips}))
        if hasattr(self, "history_"):
            wrong = round(len(clips) * min(abs(np.log10(self.rate) + 1) / 2, 1))
            evidence[:wrong] = evidence[:wrong, ::-1]
        return evidence


@pytest.fixture
def met():
    Picky.met.clear()
    return Picky.met


def test_only_the_chosen_value_meets_the_test_clips(class_folders, tmp_path, met):
    options = {"tune": {"rate": [1.0, 0.1, 0.01]}, "seeds": 2, "out": tmp_path, "costs": False}
    results = compare(class_folders, {"picky": Picky(), "plain": Tiny()}, **options)
    tested = set(results.protocol.clips)
    assert {rate for rate, clips in met if clips & tested} == {0.1}
    trials = results.models["picky"].runs[0].trials
    assert [(one.accuracy == 1, one.chosen) for one in trials] == [(0, 0), (1, 1), (0, 0)]
    assert results.models["picky"].seed_accuracies == [1, 1]
    assert "rate=0.1" in str(results) and "3 for picky, 1 for plain" in str(results)

    met.clear()
    assert str(compare(class_folders, {"picky": Picky(), "plain": Tiny()}, **options)) == str(
        results
    )
    assert not met


def test_the_datas_own_validation_part_decides(class_folders, met):
    files = dataset(class_folders)
    data = Dataset(files.recordings, files.labels, splits=["train", "train", "val", "test"] * 5)
    results = compare(data, {"picky": Picky()}, tune={"rate": [1.0, 0.1]}, costs=False)
    assert {trial.clips for trial in results.models["picky"].runs[0].trials} == {5}
    assert (1.0, set(map(str, data.recordings[2::4]))) in met


def test_a_range_is_sampled_and_a_whole_parameter_gets_whole_numbers(class_folders):
    tune = {"rate": "0.001..10", "epochs": "1..4"}
    results = compare(class_folders, {"picky": Picky()}, tune=tune, trials=10, costs=False)
    tried = [trial.settings for trial in results.models["picky"].runs[0].trials]
    assert len(tried) == 10 and {one["epochs"] for one in tried} <= {1, 2, 3, 4}
    assert all(0.001 <= one["rate"] <= 10 for one in tried)
    assert results.models["picky"].accuracy == 1


def test_a_candidate_that_fails_is_passed_over(class_folders):
    models = {"some": Tiny(), "all": Tiny()}
    tune = {"some.trouble": ["crash", ""], "all.trouble": ["crash", "silent"]}
    results = compare(class_folders, models, tune=tune, costs=False)
    assert results.models["some"].accuracy == 1
    assert "No candidate could be trained. out of memory" in results.failures["all"]


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"seed": [0, 1]}, "use --seeds"),
        ({"epochs": 3}, "give a list"),
        ({"epochs": "9..2"}, "must rise"),
        ({"epochs": [1, 0]}, "cannot be 0"),
        ({"epoch": [1]}, "Did you mean 'epochs'"),
        ({"epochs": range(1, 50), "step_us": range(1, 50)}, "limit is 1,000"),
    ],
)
def test_a_wrong_space_is_refused_at_once(class_folders, tune, message):
    with pytest.raises(SpikingError, match=message):
        compare(class_folders, {"tiny": Tiny()}, tune=tune)


def test_the_command_line_takes_lists_and_ranges():
    given = ["snn.step_us=5ms..20ms", "rate=1e-3..0.1", "neuron=lif,alif", "teacher=../a.x,cnn"]
    assert tuned_values(given) == {
        "snn.step_us": "5000..20000",
        "rate": "0.001..0.1",
        "neuron": ["lif", "alif"],
        "teacher": ["../a.x", "cnn"],
    }


def test_inner_folds_keep_groups_whole_and_train_on_every_class():
    labels, groups = np.array(list("ab" * 6 + "c")), np.array([0, 0, 1, 1, 2, 2] * 2 + [3])
    folds = inner_folds([column(1)] * 13, labels, groups, seed=0)
    assert sorted(set(groups[fold.test]).pop() for fold in folds) == [0, 1, 2]
    assert all(not set(groups[fold.train]) & set(groups[fold.test]) for fold in folds)
    with pytest.raises(SpikingError, match="only one of a class"):
        inner_folds([column(1)] * 4, np.array(list("aabb")), np.array([0, 0, 1, 1]), seed=0)
