import sys

import pytest

from spiking.errors import SpikingError
from spiking.models import load, model, model_names
from spiking.models.file import State, read_model, write_model
from tests.tiny import Tiny, column

pytestmark = pytest.mark.usefixtures("tiny_installed")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.safetensors"
    Tiny(epochs=3, widths=(2, 8)).fit([column(1), column(9)], ["left", "right"]).save(path)
    return path


def test_models_are_found_by_name():
    assert {"snn", "cnn", "tiny"} <= set(model_names())
    assert model("tiny", epochs=7).get_params() == Tiny(epochs=7).get_params()


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("tinny", {}, "Unknown model 'tinny'. Did you mean 'tiny'"),
        ("tiny", {"epoch": 1}, "Did you mean 'epochs'"),
        ("tiny", {"epochs": 0}, ">= 1"),
    ],
)
def test_mistakes_are_named(name, parameters, message, saved):
    with pytest.raises(SpikingError, match=message):
        model(name, **parameters)
    if parameters:
        with pytest.raises(SpikingError, match=message):
            load(saved, **parameters)


def test_a_saved_model_needs_nothing_else(saved):
    restored = load(saved, seed=5)
    assert restored.predict([column(9), column(1)]).tolist() == ["right", "left"]
    assert (restored.epochs, restored.seed, len(restored.history_)) == (3, 5, 3)
    assert str(restored.sensor_) == "12x5"
    assert restored.fit([column(1), column(9)], [0, 1]).predict([column(9)]).tolist() == [1]


def test_only_installed_models_are_imported(saved):
    write_model(saved, read_model(saved)._replace(model_class="tabnanny:NannyNag"))
    with pytest.raises(SpikingError, match="not among the installed"):
        load(saved)
    assert "tabnanny" not in sys.modules


def test_a_file_that_lacks_an_array_is_refused(saved):
    model("knn").fit([column(1), column(9)], ["left", "right"]).save(saved)
    write_model(saved, read_model(saved)._replace(state=State({}, {"extractor": {}})))
    with pytest.raises(SpikingError, match="does not match its model"):
        load(saved)
