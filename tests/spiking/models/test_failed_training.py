import numpy as np
import pytest
import torch

import spiking
from spiking import nn
from spiking.data import Dataset
from spiking.errors import SpikingError
from spiking.models.diagnosis import FailedTrainingWarning, symptom
from tests.tiny import Tiny, column

LABELS = list("abc") * 10
CLIPS = [column(4 * (index % 3), seed=index) for index in range(30)]
STUCK = {"learning_rate": 1e-12, "epochs": 2, "steps": 4, "memory": 0, "seed": 0}


def test_the_symptom_counts_each_class_alike():
    targets = np.array([0] * 90 + [1] * 10)
    assert symptom(lambda rows: np.eye(2)[targets[rows]], targets) is None
    assert "50% of its own" in symptom(lambda rows: np.eye(2)[0 * rows], targets)
    assert "no answer for 100%" in symptom(lambda rows: np.zeros((len(rows), 2)), targets)


def test_a_weak_model_of_many_classes_has_not_failed():
    targets = np.arange(2000) % 100
    answers = np.where(np.random.default_rng(0).random(2000) < 0.04, targets, targets - 1)
    assert symptom(lambda rows: np.eye(100)[answers[rows]], targets) is None


def test_fit_warns_and_names_the_setting(tmp_path):
    with pytest.warns(FailedTrainingWarning, match="no answer.*trouble=silent"):
        model = Tiny(trouble="silent").fit(CLIPS, LABELS)
    assert model.to_saved().failure == model.failure_


def test_a_silent_layer_is_rescaled_and_then_learns():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Flatten(), nn.Linear(120, 32, bias=False), nn.LIF(surrogate="boxcar"),
        nn.Linear(32, 12, bias=False), nn.LIF(surrogate="boxcar"),
    )  # fmt: skip
    module[1].weight.data *= 1e-3
    model = spiking.model("torch", module=module, epochs=40).fit(CLIPS, LABELS)
    assert model.plan_["rescale"] == (True, "The layer 2 was silent in a first try.")
    assert model.failure_ is None
    assert model.score(CLIPS, LABELS) == 1


def test_compare_gives_no_verdict_on_a_failed_model():
    results = spiking.compare(
        Dataset(CLIPS, LABELS), {"good": Tiny(), "mute": Tiny(trouble="silent")}
    )
    assert list(results.models) == ["good"]
    assert results.failures["mute"].startswith("Its training failed. It gives no answer")
    assert not results.verdict()


def test_a_learning_rate_that_is_set_too_low_is_named():
    same = [column(0, seed=index) for index in range(30)]
    with pytest.raises(SpikingError, match=r"training failed.*learning_rate=1e-12"):
        spiking.compare(Dataset(same, LABELS), {"stuck": spiking.model("cnn", **STUCK)})


def test_a_training_that_the_user_cut_short_is_listed_but_not_judged():
    models = {
        "good": Tiny(),
        "brief": spiking.model("snn", epochs=1, decay=0.0, ceiling=1, steps=1, side=1),
    }
    results = spiking.compare(Dataset(CLIPS, LABELS), models)
    assert not results.failures
    assert not results.verdict()
    assert "epochs=1 gives only 1 update" in results.models["brief"].notes[0]
