"""A model file must open in every later release. Mend the code, never the file."""

import json

import numpy as np
import pytest

import spiking
from spiking.models.file import FORMAT_VERSION, read_model
from spiking.models.registry import model_name
from tests.model_files.keep import HERE, SETTINGS, SUPPLIED, kept_clips

FILES = sorted(HERE.glob("version-*/*.safetensors"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_kept_file_predicts_as_it_did(path):
    then, supplied = json.loads(path.with_suffix(".json").read_text()), SUPPLIED.get(path.stem, {})
    model = spiking.load(path, **supplied)
    if "device" in model.get_params():  # a GPU computes in lower precision
        model = spiking.load(path, device="cpu", **supplied)
    assert model.predict(kept_clips()).tolist() == then["labels"]
    # Another processor rounds differently, which can move a spike.
    np.testing.assert_allclose(model.predict_proba(kept_clips()), then["probabilities"], atol=0.03)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_kept_file_has_its_name_and_survives_saving_again(path, tmp_path):
    model = spiking.load(path, **SUPPLIED.get(path.stem, {}))
    model.save(tmp_path / "again")
    again = spiking.load(tmp_path / "again", **SUPPLIED.get(path.stem, {}))
    assert model_name(read_model(path)) == path.stem.partition("+")[0]
    assert np.array_equal(again.predict_proba(kept_clips()), model.predict_proba(kept_clips()))


def test_a_file_from_before_a_parameter_tells_how_it_was_trained():
    snn, cnn = (
        spiking.load(HERE / f"version-1/{name}-deep.safetensors") for name in ("snn", "cnn")
    )
    assert snn.network_.lif1.surrogate.k == 2
    assert snn.make_recipe().muon_rate == cnn.make_recipe().muon_rate == 0


def test_the_present_format_has_its_files():
    kept = {path.stem for path in FILES if path.parent.name == f"version-{FORMAT_VERSION}"}
    assert kept == set(SETTINGS), "run: python -m tests.model_files.keep"
