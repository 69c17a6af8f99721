"""Every installed model under scikit-learn's own tools."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score

import spiking
from spiking import nn
from spiking.data import Recording
from spiking.models import model_names
from tests.moving_bars import DURATION_US, HEIGHT, WIDTH, bar

LABELS = np.array(["left", "right"] * 4)
NETWORK = {"channels": (4, 4), "strides": (2, 2), "epochs": 1}
VIDEO = {"width": 1 / 32, "frames": 2, "epochs": 1}


def tiny_settings(name):
    """A model that is not listed is tried with its defaults."""
    features = 2 * HEIGHT * WIDTH
    spiking_layers = nn.Sequential(nn.Flatten(), nn.Linear(features, 2), nn.LIF(0.5))
    source = nn.Network.from_module(spiking_layers, (2, HEIGHT, WIDTH), DURATION_US // 4, 4)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * features, 2))
    return {
        **dict.fromkeys(["snn", "snn-deep", "snn-graded", "cnn", "cnn-deep"], NETWORK),
        **dict.fromkeys(["lrcn", "c3d", "fusion"], VIDEO),
        "mict": VIDEO | {"weights": "random"},
        "cnn-lstm": VIDEO | {"weights": "random", "frames": 1},
        "snn-vgg": {"channels": (4, 4), "epochs": 1},
        "sdnn": {"epochs": 1},
        "boe-forest": {"trees": 5},
        "torch": {"module": module, "layout": "stacked", "epochs": 1},
        "network": {"source": source, "epochs": 1},
    }.get(name, {})


def grey_frames(seed, count):
    return np.random.default_rng(seed).integers(0, 256, (count or 2, 1, HEIGHT, WIDTH), np.uint8)


CLIPS = [
    Recording.generated(
        partial(bar, label, seed), name=str(seed), frames={"grey": partial(grey_frames, seed)}
    )
    for seed, label in enumerate(LABELS)
]


@pytest.mark.parametrize("name", model_names())
def test_a_model_can_be_cloned_cross_validated_and_searched(name):
    model = spiking.model(name, **tiny_settings(name))
    train, test = next(StratifiedKFold(2).split(CLIPS, LABELS))
    strict = {"cv": [(train, test)], "error_score": "raise"}
    (score,) = cross_val_score(model, CLIPS, LABELS, **strict)
    # Every model has this filter. It leaves the sensor's size alone, which an imported one fixes.
    search = GridSearchCV(model, {"refractory_us": [None]}, **strict).fit(CLIPS, LABELS)
    assert search.best_score_ == score
    assert search.predict_proba(CLIPS[:3]).sum(axis=1) == pytest.approx([1, 1, 1])
    assert search.classes_.tolist() == ["left", "right"]

    copy = clone(search.best_estimator_.set_params(refractory_us=5))
    assert repr(copy.get_params()) == repr(model.get_params() | {"refractory_us": 5})
    for untrained in (model, copy):
        with pytest.raises(NotFittedError):
            untrained.predict(CLIPS)
