"""`snn`, `snn-vgg` and `cnn`, on a GPU where there is one."""

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV

import spiking
from spiking import Events, SpikingError
from spiking.encoders.counts import CountEncoder
from spiking.events import Sensor
from spiking.training import loop
from spiking.transforms.preprocessing import Preprocessing
from tests.moving_bars import DURATION_US, HEIGHT, WIDTH, bar, bars

SMALL = {"channels": (8, 16), "epochs": 12, "batch_size": 8}


@pytest.fixture(scope="module", params=["snn", "snn-vgg", "cnn"])
def fitted(request):
    faster = {"learning_rate": 0.01} if request.param == "snn-vgg" else {}
    return spiking.model(request.param, **SMALL, **faster).fit(*bars(32), validation=bars(8, 1))


@pytest.fixture(scope="module")
def snn():
    return spiking.model("snn", **SMALL).fit(*bars(32))


def test_it_learns_a_direction_of_motion(fitted):
    assert fitted.score(*bars(20, seed=2)) == 1
    first, *_, last = fitted.history_
    assert last["loss"] < first["loss"] and last["validation_accuracy"] == 1


def test_a_prediction_depends_on_its_clip_alone(fitted):
    clips, _ = bars(20, seed=2)
    together = fitted.predict_proba(clips)
    assert np.array_equal(together, fitted.predict_proba(clips))
    assert fitted.predict_proba(clips[3:4]) == pytest.approx(together[3:4], abs=0.02)


def test_a_saved_model_predicts_the_same(fitted, tmp_path):
    clips, _ = bars(6, seed=2)
    fitted.save(tmp_path / "model.safetensors")
    loaded = spiking.load(tmp_path / "model.safetensors")
    rounding = 1e-6 * (fitted.torch_device.type == "cuda")  # the weights' memory order differs
    assert np.abs(loaded.predict_proba(clips) - fitted.predict_proba(clips)).max() <= rounding


def test_every_window_of_a_long_clip_counts(fitted):
    start = bar("left", 0)
    rest = bar("right", 1, 4 * DURATION_US).between(DURATION_US, 4 * DURATION_US)
    long = Events.join([start, rest])
    assert fitted.predict([start, long]).tolist() == ["left", "right"]
    assert len(fitted.inputs(long)) == 4


def test_the_default_snn_suits_the_chip(snn):
    network = snn.network()
    assert network.steps & (network.steps - 1) == 0
    assert network.steps * network.step_us == DURATION_US
    kinds = [type(part).__name__ for part in network.layers.values()]
    assert set(kinds) == {"Convolution", "Population", "Flatten", "Dense"}
    assert snn.inputs(bar("left", 0)).dtype.kind in "iu"


def test_with_voters_the_class_is_the_one_whose_output_neurons_fire_most():
    snn = spiking.model("snn", voters=8, **SMALL).fit(*bars(32))
    clips, _ = bars(6, seed=2)
    for clip, label in zip(clips, snn.predict(clips), strict=True):
        _, neurons = snn.spikes(clip)["output"]
        assert snn.classes_[np.bincount(neurons // snn.setting("voters")).argmax()] == label


def test_a_silent_network_gives_no_label(snn):
    still = Events([], [], [], [], WIDTH, HEIGHT, start_us=0, end_us=DURATION_US)
    assert snn.predict([still, Events([], [], [], [])]).tolist() == ["", ""]
    assert snn.costs([still]).accumulates == 0


def test_the_rate_penalty_lowers_the_firing(snn):
    thrifty = spiking.model("snn", rate_penalty=50, **SMALL).fit(*bars(32))
    clips, _ = bars(6, seed=2)
    assert 1 - thrifty.costs(clips).spike_sparsity < 0.7 * (1 - snn.costs(clips).spike_sparsity)


@pytest.mark.parametrize("options", [{"lif_encoder": "stepped"}, {"lif_encoder": "per-event"}])
def test_the_lif_encoder_can_come_first(options):
    model = spiking.model("snn", **SMALL | {"epochs": 16}, **options).fit(*bars(32))
    assert model.score(*bars(10, seed=2)) == 1


def test_vggsnn_has_its_published_size():
    model = spiking.model("snn-vgg")
    model.classes_ = np.arange(10)
    model.encoder_ = CountEncoder(Preprocessing(Sensor(128, 128)), 1000, 10, 3, pad_to=16)
    assert sum(parameter.numel() for parameter in model.build_network().parameters()) == 9_271_498


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_an_interrupted_training_resumes_to_the_same_weights(name, tmp_path, monkeypatch):
    def fit(**options):
        return spiking.model(name, **SMALL | {"epochs": 4}, device="cpu", **options).fit(*bars(16))

    write, epochs_run = loop.write_checkpoint, []

    def write_then_interrupt(*state):
        write(*state)
        epochs_run.append(len(state[-1]))
        if epochs_run == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "write_checkpoint", write_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=str(tmp_path))
    resumed, unbroken = fit(checkpoint=str(tmp_path)), fit()
    assert epochs_run == [1, 2, 3, 4] and not list(tmp_path.iterdir())
    assert resumed.history_ == unbroken.history_
    torch.testing.assert_close(resumed.network_.state_dict(), unbroken.network_.state_dict())


def test_the_seed_fixes_a_training_and_leaves_the_user_s_own_draws_alone():
    def history(seed):
        model = spiking.model("snn", **SMALL | {"epochs": 2}, device="cpu", seed=seed)
        return model.fit(*bars(16)).history_

    before = torch.get_rng_state()
    assert history(1) == history(1) != history(2)
    assert torch.equal(before, torch.get_rng_state())


def test_scikit_learn_can_search_its_parameters():
    search = GridSearchCV(spiking.model("snn", **SMALL), {"learning_rate": [1e-9, 0.02]}, cv=2)
    assert search.fit(*bars(32)).best_params_ == {"learning_rate": 0.02}


def test_clips_with_no_events_are_refused():
    empty = Events([], [], [], [], WIDTH, HEIGHT, start_us=0, end_us=1000)
    with pytest.raises(SpikingError, match="hold no events"):
        spiking.model("snn").fit([empty, empty], ["a", "b"])
