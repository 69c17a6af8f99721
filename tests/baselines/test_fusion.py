import numpy as np
import pytest

from baselines.fusion import LateFusion
from baselines.video.classifier import LRCN
from spiking.data.gestures import gestures
from spiking.errors import SpikingError
from spiking.models.file import read_model

TINY = {"width": 1 / 16, "frames": 2, "epochs": 2}
DATA = gestures(subjects=1, takes=1, low_takes=0)
CLIPS, LABELS = DATA.recordings, DATA.labels


def test_it_is_the_mean_of_networks_trained_alone():
    fused = LateFusion(network="lrcn", modalities=("events", "depth"), **TINY).fit(CLIPS, LABELS)
    events, depth = (LRCN(modality=one, **TINY).fit(CLIPS, LABELS) for one in fused.modalities)
    expected = (events.predict_proba(CLIPS) + depth.predict_proba(CLIPS)) / 2
    np.testing.assert_allclose(fused.predict_proba(CLIPS), expected, atol=1e-3)
    joined = LateFusion.of([events, depth])
    np.testing.assert_allclose(joined.predict_proba(CLIPS), expected, atol=1e-6)
    assert fused.costs(CLIPS[:1]).parameters == 2 * events.costs(CLIPS[:1]).parameters


def test_it_takes_every_modality_and_survives_saving(tmp_path):
    fused = LateFusion(settings={"side": 16}, **TINY).fit(CLIPS, LABELS, None, (CLIPS, LABELS))
    fused.save(tmp_path / "fused.safetensors")
    loaded = LateFusion.from_saved(read_model(tmp_path / "fused.safetensors"))
    assert [member.size_.side for member in loaded.members_] == [16] * 5
    np.testing.assert_allclose(loaded.predict_proba(CLIPS), fused.predict_proba(CLIPS), atol=1e-6)


def test_its_networks_keep_their_filters(tmp_path):
    members = LRCN(binning=4, hot_pixels=True, **TINY), LRCN(modality="rgb", **TINY)
    fused = LateFusion.of([member.fit(CLIPS, LABELS) for member in members])
    fused.save(tmp_path / "fused.safetensors")
    loaded = LateFusion.from_saved(read_model(tmp_path / "fused.safetensors"))
    assert loaded.members_[0].preprocessing_ == members[0].preprocessing_ is not None
    np.testing.assert_allclose(loaded.predict_proba(CLIPS), fused.predict_proba(CLIPS), atol=1e-6)


def test_events_alone_are_refused():
    with pytest.raises(SpikingError, match="two modalities or more"):
        LateFusion(**TINY).fit([clip.events() for clip in CLIPS], LABELS)


def test_networks_of_other_classes_are_refused():
    members = [LRCN(**TINY).fit(CLIPS[:count], LABELS[:count]) for count in (2, 3)]
    with pytest.raises(SpikingError, match="same classes"):
        LateFusion.of(members)
