"""What all the models that stand on an extractor must do."""

import numpy as np
import pytest

import spiking
from spiking import Events, SpikingError
from spiking.data import cache
from spiking.models.features import Extractor
from tests.event_makers import InChunks, random_events

SETTINGS = {
    "sfnn": {},
    "spa": {},
    "hats": {},
    "boe-svm": {},
    "boe-forest": {"trees": 20},
    "knn": {"k": 3},
}
LABELS = np.array(["flat", "upright", "corner"] * 12)
SILENCE = Events([], [], [], [], 20, 14, start_us=0, end_us=100_000)


def bar(seed, kind):
    noise = random_events(seed, 600, 20, 14, 100_000)
    x = {"flat": noise.x, "upright": noise.x % 2 + 9, "corner": noise.x % 4}[kind]
    y = {"flat": noise.y % 2 + 6, "upright": noise.y, "corner": noise.y % 4}[kind]
    return Events(noise.t, x, y, noise.x % 5 > 0, 20, 14)


CLIPS = [bar(seed, kind) for seed, kind in enumerate(LABELS)]
TRAIN, TEST = slice(27), slice(27, None)


def trained(name, clips=CLIPS, **settings):
    return spiking.model(name, **SETTINGS[name] | settings).fit(clips[TRAIN], LABELS[TRAIN])


@pytest.fixture(scope="module", params=SETTINGS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return trained(name)


def test_it_learns(model):
    assert model.predict(CLIPS[TEST]).tolist() == LABELS[TEST].tolist()


def test_chunks_and_batches_give_the_same_answer(model):
    whole = model.predict_proba(CLIPS[TEST])
    assert np.array_equal(whole, model.predict_proba([InChunks(clip) for clip in CLIPS[TEST]]))
    assert np.allclose(whole[-1:], model.predict_proba(CLIPS[-1:]), atol=1e-6)


def test_a_saved_model_answers_alike(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = spiking.load(tmp_path / "model.safetensors")
    assert np.array_equal(loaded.predict_proba(CLIPS), model.predict_proba(CLIPS))


def test_silence_has_no_label(model):
    assert model.predict([SILENCE]).tolist() == [""]
    assert model.predict([SILENCE, CLIPS[1]]).tolist() == ["", "upright"]


def test_costs_are_means_per_clip(model):
    once, twice = model.costs(CLIPS[:1]), model.costs(CLIPS[:1] * 2)
    assert once == twice
    assert once.accumulates + once.multiply_accumulates > len(CLIPS[0])


def test_slow_features_are_extracted_once_for_all_folds(name, tmp_path, monkeypatch):
    for index, clip in enumerate(CLIPS):
        spiking.write(tmp_path / f"{index}.aedat4", clip)
    recordings = [spiking.Recording(tmp_path / f"{index}.aedat4") for index in range(len(CLIPS))]
    monkeypatch.setattr(cache, "SPILL_SECONDS", 0)
    first = trained(name, recordings)
    expected, calls, extract = first.predict_proba(CLIPS), [], Extractor.__call__

    def counted(extractor, clip):
        calls.append(type(extractor))
        return extract(extractor, clip)

    monkeypatch.setattr(Extractor, "__call__", counted)
    second = trained(name, recordings)
    assert calls.count(second.extractor_type) == 8  # only to estimate the size
    assert np.array_equal(second.predict_proba(CLIPS), expected)


def test_empty_training_clips_are_borne_unless_all_are(name):
    assert trained(name, [SILENCE, *CLIPS[1:]]).predict(CLIPS[-2:]).tolist() == LABELS[-2:].tolist()
    with pytest.raises(SpikingError, match="no events"):
        trained(name, [SILENCE] * 27)


def test_sizes_past_the_limits_are_refused():
    clips = [random_events(0, 3000, 1280, 720)] * 2000
    bags = spiking.model("boe-svm", downsample=1, segment_events=1000, segments_per_bag=1)
    with pytest.raises(SpikingError, match="Raise downsample, or use fewer clips"):
        bags.fit(clips, [0, 1] * 1000)
    with pytest.raises(SpikingError, match="weights, and the limit"):
        trained(
            "sfnn", [random_events(0, 3000, 128, 128)] * 27, downsample=1, neurons_per_class=1000
        )


@pytest.mark.parametrize("name", ["sfnn", "spa"])
def test_history_watches_the_validation_clips(name):
    model = spiking.model(name).fit(
        CLIPS[TRAIN], LABELS[TRAIN], validation=(CLIPS[TEST], LABELS[TEST])
    )
    assert model.history_[-1]["loss"] < model.history_[0]["loss"]
    assert model.history_[-1]["validation_accuracy"] == 1
    times_us, neurons = model.spikes(CLIPS[0])["C1"]
    assert 0 <= times_us.min() <= times_us.max() < 100_000
    assert neurons.max() < model.extractor_.outputs


def test_the_paper_preset_yields_to_a_given_value():
    model = trained("sfnn", preset="paper", spikes_per_slice=7)
    assert (model.tempotrons_.tau, model.extractor_.forgetting) == (0.02, 10)
    assert model.extractor_(CLIPS[0])["lengths"].max() == 7


@pytest.mark.parametrize(
    ("name", "floor"), [("sfnn", 0.72), ("spa", 0.83), ("hats", 0.9), ("boe-svm", 0.75)]
)
def test_accuracy_on_real_digits(real_data, name, floor):
    data = spiking.dataset(real_data / "nmnist" / "Train")
    held = np.arange(len(data)) % 5 == 0
    training, test = data.subset(~held), data.subset(held)
    model = spiking.model(name).fit(training.recordings, training.labels)
    assert model.score(test.recordings, test.labels) >= floor
