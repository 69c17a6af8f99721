import numpy as np
import pytest

from spiking import Dataset, SpikingError, compare, evaluate_models, rerun
from tests.tiny import Tiny, column

pytestmark = pytest.mark.usefixtures("tiny_installed")


def test_a_comparisons_model_is_tested_on_just_its_test_clips(class_folders, tmp_path, monkeypatch):
    first = compare(class_folders, "tiny", out=tmp_path / "first")
    monkeypatch.delattr(Tiny, "learn")
    file = tmp_path / "first" / "models" / "tiny.safetensors"
    results = evaluate_models([file], class_folders, out=tmp_path / "second")
    assert results.protocol.clips == first.protocol.clips
    assert "16 clips were left out" in results.protocol.description
    assert results.models["tiny"].fit_seconds is None
    assert results.models["tiny"].robustness.keys() == {"noise", "drops", "speed"}
    names = [{path.name for path in (tmp_path / one).iterdir()} for one in ("first", "second")]
    assert names[0] == names[1]
    assert rerun(tmp_path / "second").fingerprint == results.fingerprint


def three_classes(seed):
    return [column(x, seed=seed + n) for x in (1, 5, 9) for n in range(2)], np.repeat([1, 5, 9], 2)


def test_numeric_classes_and_a_class_that_the_data_lacks():
    trained = Tiny(region="sensor").fit(*three_classes(0))
    data = Dataset([column(1, seed=7), column(5, seed=8), column(9, seed=9)], [1, 5, 5])
    results = evaluate_models({"tiny": trained}, data, costs=False)
    assert results.confusion("tiny").tolist() == [[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]]


def test_a_changed_model_under_the_same_name_is_tested_again(tmp_path):
    clips, labels = three_classes(0)
    data, accuracies = Dataset(*three_classes(10)), []
    for taught in (labels, labels[::-1]):
        Tiny(region="sensor").fit(clips, taught).save(tmp_path / "m.safetensors")
        results = evaluate_models(tmp_path / "m.safetensors", data, out=tmp_path / "out")
        accuracies.append(results.models["m"].accuracy)
    assert accuracies == pytest.approx([1, 1 / 3])


def test_training_clips_unknown_classes_and_untrained_models_are_refused():
    clips, labels = three_classes(0)
    models = {"tiny": Tiny().fit(clips, labels)}
    with pytest.raises(SpikingError, match="No clip of recordings is held out"):
        evaluate_models(models, Dataset(clips, labels))
    with pytest.raises(SpikingError, match=r"does not know the classes \['7'\]"):
        evaluate_models(models, Dataset([column(7, seed=9)], [7]))
    with pytest.raises(SpikingError, match="not trained"):
        evaluate_models({"tiny": Tiny()}, Dataset(clips, labels))
