"""The `neuron` setting: a user's neuron in a model is treated like a built-in one."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone

import spiking
from spiking import SpikingError, nn
from spiking.evaluate.fingerprint import model_digest
from tests.adaptive import Adaptive
from tests.moving_bars import bars

SMALL = {"channels": (8, 16), "memory": 0, "epochs": 8, "batch_size": 8}


class ByChannel(nn.Neuron):
    variables = ("v",)

    def __init__(self, channels, decay=0.9):
        super().__init__("triangle")
        self.decay, self.limit = decay, torch.nn.Parameter(0.8 + 0.4 * torch.rand(channels))

    def step(self, x, v):
        v = self.decay * v + x
        spike = self.fire(v - self.limit)
        return spike, v - spike.detach()


class Rolled(Adaptive):
    def step(self, x, v, a):
        return super().step(x.roll(1, 1), v, a)


def fitted(neuron, **settings):
    return spiking.model("snn", neuron=neuron, **SMALL | settings).fit(*bars(32))


@pytest.fixture(scope="module")
def adaptive():
    return fitted(Adaptive)


def test_it_learns_and_is_counted_plotted_and_penalised(adaptive):
    clips, labels = bars(20, seed=2)
    assert adaptive.score(clips, labels) == 1 and adaptive.network_.lif1.beta != 0.2
    rates = adaptive.costs(clips).firing_rates
    assert list(rates) == list(adaptive.spikes(clips[0])) == ["lif1", "lif2"]
    assert fitted(Adaptive, rate_penalty=3).costs(clips).firing_rates["lif1"] < rates["lif1"]


def test_another_process_opens_and_streams_it_without_the_class(adaptive, tmp_path):
    clip = bars(2, seed=2)[0][0]
    adaptive.save(tmp_path / "model.safetensors")
    spiking.write(tmp_path / "clip.h5", clip)
    script = """
import spiking
model, clip = spiking.load("model.safetensors"), spiking.read("clip.h5")
print(model.stream().push(clip)[-1].label, *model.predict_proba([clip])[0])
"""
    label, *chances = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()
    assert label.decode() == str(adaptive.stream().push(clip)[-1].label)
    assert list(map(float, chances)) == adaptive.predict_proba([clip])[0].tolist()


def test_per_channel_parameters_are_stored_and_a_reopened_model_trains_again(tmp_path):
    model, (clips, labels) = fitted(ByChannel), bars(20, seed=2)
    layer = model.network_.lif2
    assert (layer.limit.shape, layer.decay, layer.surrogate.shape) == ((16,), 0.9, "triangle")
    model.save(tmp_path / "model.safetensors")
    reopened = spiking.load(tmp_path / "model.safetensors")
    assert np.array_equal(reopened.predict_proba(clips), model.predict_proba(clips))
    assert clone(reopened).set_params(channels=(6, 20)).fit(*bars(32)).score(clips, labels) > 0.8


@pytest.mark.filterwarnings("ignore:The step of Rolled", "ignore:The training")
def test_an_untraceable_neuron_has_to_be_given_again(tmp_path):
    model, clips = fitted(Rolled, epochs=1), bars(4, seed=2)[0]
    model.save(path := tmp_path / "model.safetensors")
    with pytest.raises(SpikingError, match="neuron=Rolled"):
        spiking.load(path)
    again = spiking.load(path, neuron=Rolled)
    assert np.array_equal(again.predict_proba(clips), model.predict_proba(clips))
    assert model_digest(model) != model_digest(model)


def test_the_fingerprint_follows_the_step_and_nothing_else():
    makers = ByChannel, partial(ByChannel, decay=0.9), partial(ByChannel, decay=0.8)
    first, same, other = (model_digest(spiking.model("snn", neuron=one)) for one in makers)
    assert first == same != other


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"neuron": "alf"}, "Did you mean 'alif'"),
        ({"neuron": Adaptive, "learn_decay": True}, "Adaptive takes no learn_decay"),
        ({"neuron": torch.nn.ReLU}, "subclass of spiking.nn.Neuron"),
    ],
)
def test_a_wrong_neuron_setting_is_explained(settings, message):
    with pytest.raises(SpikingError, match=message):
        spiking.model("snn", **settings).fit(*bars(8))


@pytest.mark.filterwarnings("ignore:The training")
@pytest.mark.parametrize("name", ["snn", "snn-vgg"])
def test_a_named_neuron_learns_its_decay(name):
    model = spiking.model(name, neuron="alif", learn_decay=True, channels=(4, 4), epochs=1)
    layer = model.fit(*bars(8)).network_.lif1
    assert isinstance(layer, nn.AdaptiveLIF) and layer.decay.value != 0.5
