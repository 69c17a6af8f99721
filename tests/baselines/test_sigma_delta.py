import numpy as np
import pytest
import torch

import spiking
from hw.loihi.conversion import convert
from spiking import SpikingError
from spiking.models.readouts import as_sequence
from tests.moving_bars import bars

CLIPS, LABELS = bars(16)
FRESH, FRESH_LABELS = bars(10, seed=1)
STILL = {"channels": (4, 8), "memory": 0, "steps": 4, "side": 20, "region": "sensor", "epochs": 20}
MEMORY = {"steps": 16, "memory": 12, "dense": (8, 8, 8), "epochs": 30}
KINDS = {
    "stacked": {"first_kernel": 4, "pool": 2, "compress": True},
    "summed": {"sum_steps": True, "global_pool": True},
    "over time": MEMORY,
    "a line": MEMORY | {"crop": (0, 0, 20, 1), "channels": None},
}


@pytest.fixture(scope="module")
def cnn():
    return spiking.model("cnn", **STILL).fit(CLIPS, LABELS)


@pytest.mark.parametrize("kind", KINDS)
def test_with_a_fine_threshold_the_outputs_add_up_to_the_cnns_logits(kind):
    source = spiking.model("cnn", **STILL | KINDS[kind]).fit(CLIPS, LABELS)
    model = spiking.model("sdnn", source=source, threshold=1e-5).fit(CLIPS, LABELS)
    batch = model.as_batch(np.stack([model.encode(c).samples[0] for c in model.preprocess(CLIPS)]))
    totals = model.network_(as_sequence(batch))[0].sum(1) - model.offset_
    logits = source.network_(batch)
    assert logits.std(0).max() > 0.05
    torch.testing.assert_close(totals, logits, rtol=0, atol=0.021)


def test_a_calibrated_threshold_saves_work_and_keeps_the_answers(cnn):
    fine, chosen = (
        spiking.model("sdnn", source=cnn, threshold=one).fit(CLIPS, LABELS) for one in (1e-5, None)
    )
    assert chosen.costs(FRESH).multiply_accumulates < fine.costs(FRESH).multiply_accumulates
    assert chosen.predict_proba(FRESH) == pytest.approx(cnn.predict_proba(FRESH), abs=0.06)


def test_it_is_saved_streamed_and_deployed(cnn, tmp_path):
    cnn.save(tmp_path / "cnn.safetensors")
    model = spiking.model("sdnn", source=tmp_path / "cnn.safetensors").fit(CLIPS, LABELS)
    model.save(tmp_path / "sdnn.safetensors")
    (tmp_path / "cnn.safetensors").unlink()
    loaded = spiking.load(tmp_path / "sdnn.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(FRESH), model.predict_proba(FRESH))
    assert [loaded.stream().push(clip)[-1].label for clip in FRESH] == FRESH_LABELS
    assert convert(loaded).predict(FRESH).tolist() == FRESH_LABELS
    assert loaded.predict([FRESH[0].between(-10, 0)]).tolist() == [""]


def test_a_named_source_is_trained_with_the_models_settings():
    model = spiking.model("sdnn", epochs=2, flip=True).fit(CLIPS, LABELS)
    assert (len(model.history_), model.cnn_.flip) == (2, True)
    assert "converted from cnn. It was trained on the same clips" in model.notes()[0]


def test_only_a_cnn_of_the_same_classes_is_converted(cnn):
    with pytest.raises(SpikingError, match="snn is no frame CNN"):
        spiking.model("sdnn", source="snn").fit(CLIPS, LABELS)
    with pytest.raises(SpikingError, match="has the classes"):
        spiking.model("sdnn", source=cnn).fit(CLIPS, ["up", "down"] * 8)
