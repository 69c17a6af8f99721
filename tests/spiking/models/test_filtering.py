import dataclasses

import numpy as np
import pytest
from sklearn.base import clone

import spiking
from spiking.cli.settings import configured_models
from spiking.data import Recording
from spiking.errors import SpikingError
from spiking.evaluate.fingerprint import model_digest
from spiking.events import Events, Sensor
from spiking.transforms import Filters
from spiking.transforms.refresh import remove_refresh
from tests.bars import CLIP_US, HEIGHT, WIDTH, bar, training_set
from tests.tiny import Tiny

SETTINGS = {"background_us": 3000, "crop": (2, 0, 28, 24), "binning": 2}


def with_hot_pixel(clip):
    t = np.arange(clip.start_us, clip.end_us, 200)
    added = t, np.full(len(t), 7), np.full(len(t), 3), t % 2
    columns = [
        np.append(getattr(clip, name), more) for name, more in zip("txyp", added, strict=True)
    ]
    order = columns[0].argsort(kind="stable")
    return Events(*(column[order] for column in columns), WIDTH, HEIGHT, end_us=clip.end_us)


def test_a_model_learns_and_predicts_as_if_its_clips_had_been_filtered():
    (clips, labels), filters = training_set(), Filters(**SETTINGS)
    model, plain = Tiny(**SETTINGS).fit(clips, labels), Tiny().fit(map(filters, clips), labels)
    assert (model.input_sensor_, model.sensor_) == (Sensor(32, 24), Sensor(14, 12))
    assert np.array_equal(model.weights_, plain.weights_)
    assert np.array_equal(model.predict_proba(clips), plain.predict_proba(map(filters, clips)))


@pytest.mark.parametrize("name", ["hats", "sfnn"])
def test_the_refresh_is_removed_last_in_training_in_a_saved_model_and_on_a_stream(name, tmp_path):
    (clips, labels), filters = training_set(), Filters(**SETTINGS)
    spiking.model(name, remove_refresh=True, **SETTINGS).fit(clips, labels).save(tmp_path / "m")
    model, retimed = spiking.load(tmp_path / "m"), [remove_refresh(filters(c)) for c in clips]
    expected = spiking.model(name).fit(retimed, labels).predict_proba(retimed)
    np.testing.assert_allclose(model.predict_proba(clips), expected, atol=1e-6)
    streamed = model.stream().push(clips[0].between(0, CLIP_US + 1))[-1]
    np.testing.assert_allclose(streamed.probabilities, expected[0], atol=1e-6)


def test_filters_and_the_hot_pixels_found_are_stored(tiny_installed, tmp_path):
    clips, labels = training_set()
    model = spiking.model("tiny", hot_pixels=True, **SETTINGS)
    model.fit(map(with_hot_pixel, clips), labels).save(tmp_path / "model.safetensors")
    loaded = spiking.load(tmp_path / "model.safetensors")
    assert loaded.preprocessing_.filters == Filters(hot_pixels=[(7, 3)], **SETTINGS)
    assert loaded.clip_stats_ == model.clip_stats_
    clip = with_hot_pixel(bar("down", 50))
    assert np.array_equal(loaded.predict_proba([clip]), model.predict_proba([clip]))
    assert loaded.stream().push(clip) == model.stream().push(clip)


@pytest.mark.parametrize("name", ["snn", "cnn", "sfnn", "hats", "torch", "network"])
def test_a_model_keeps_its_filters_when_cloned(name):
    model = spiking.model(name, **SETTINGS)
    for copied in (clone(model), dataclasses.replace(model)):
        assert SETTINGS.items() <= copied.get_params().items()


def test_filters_are_set_and_checked_on_the_command_line(tiny_installed):
    given = ["background_us=3ms", "tiny.crop=2,0,28,24", "hot-pixels=[[1,2],[3,4]]"]
    model = configured_models("tiny", 0, given)["tiny"].fit(*training_set())
    expected = Filters(background_us=3000, crop=(2, 0, 28, 24), hot_pixels=[(1, 2), (3, 4)])
    assert model.preprocessing_.filters == expected
    with pytest.raises(SpikingError, match="binning of Tiny cannot be 0"):
        configured_models("tiny", 0, ["binning=0"])
    with pytest.raises(SpikingError, match="remove_refresh of Tiny cannot be 60"):
        configured_models("tiny", 0, ["remove_refresh=60"])


def test_nothing_that_was_kept_for_other_filters_is_reused(tmp_path):
    spiking.write(tmp_path / "clip.aedat4", bar("down"))
    settings = {}, {"refractory_us": 1000}, {"refractory_us": 2000}, {"remove_refresh": True}
    models = [Tiny(**one).fit(*training_set()) for one in settings]
    identities = {
        model.preprocess([Recording(tmp_path / "clip.aedat4")])[0].identity for model in models
    }
    assert len(identities) == len(set(map(model_digest, models))) == 4
