"""The shape of every model, and the interface for adding one."""

import inspect

import numpy as np
import pytest

import spiking
from spiking import SpikingError, interop
from spiking.models import Classifier, model_names
from tests.bars import CLASSES, bar, trained, training_set


@pytest.mark.parametrize("name", model_names())
def test_a_model_is_near_the_base_class_and_shows_its_parameters(name):
    model = spiking.model(name)
    assert type(type(model)) is type and type(model).__mro__.index(Classifier) <= 2
    assert inspect.signature(type(model)).parameters.keys() == model.get_params(deep=False).keys()


class MeanColumns(Classifier):
    extra: object = None

    def learn(self, training, validation):
        self.means_, self.extra_ = np.eye(2), self.extra

    def evidence(self, clips):
        return np.ones((len(clips), 2))


def test_fitted_attributes_are_saved_unless_they_are_not_data():
    saved = MeanColumns(extra={"a": 1}).fit(*training_set()).to_saved()
    restored = MeanColumns.from_saved(saved)
    assert (restored.means_.tolist(), restored.extra_) == ([[1, 0], [0, 1]], {"a": 1})
    assert restored.costs([bar("down")]).parameters == 4
    with pytest.raises(SpikingError, match="only arrays and JSON values"):
        MeanColumns(extra=print).fit(*training_set()).to_saved().document()


def through_nir(network, folder):
    interop.write_nir(folder / "snn.nir", network)
    return interop.from_nir(folder / "snn.nir")


def through_snntorch(network, _):
    timing = network.input_shape, network.step_us, network.steps
    return interop.from_snntorch(interop.to_snntorch(network), *timing)


def through_norse(network, _):
    timing = network.input_shape, network.step_us, network.steps
    return interop.from_norse(interop.to_norse(network), *timing)


@pytest.mark.parametrize("round_trip", [through_nir, through_snntorch, through_norse])
def test_an_export_carries_the_whole_encoder(round_trip, tmp_path):
    model = trained("snn", crop=(2, 0, 28, 24), background_us=4000, side=8)
    clips = [bar(label, seed) for seed in range(50, 55) for label in CLASSES]
    assert model.inputs(clips[0]).max() == round(3 * model.encoder_.ceiling**0.5)
    interop.as_model(round_trip(model.network(), tmp_path), CLASSES).save(tmp_path / "m")
    imported = spiking.load(tmp_path / "m")
    assert imported.encoder_ == model.encoder_
    assert np.array_equal(imported.inputs(clips[0]), model.encoder_(clips[0]))
    assert imported.predict(clips).tolist() == model.predict(clips).tolist()
