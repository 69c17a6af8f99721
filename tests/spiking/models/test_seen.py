import numpy as np
import pytest

import spiking
from spiking import Events, Recording
from spiking.data.copies import head_digest
from spiking.models.seen import are_among
from tests.tiny import Tiny

EMPTY = Events([], [], [], [], 12, 5)


def noise(seed, start_us=0):
    random = np.random.default_rng(seed)
    t = start_us + np.sort(random.integers(0, 100_000, 10_000))
    return Events(t, *(random.integers(0, side, len(t)) for side in (12, 5, 2)), 12, 5)


@pytest.mark.parametrize("suffix", [".aedat4", ".csv", ".h5"])
def test_a_saved_model_knows_its_clips_in_any_format_and_on_any_clock(tmp_path, suffix):
    model = spiking.model("knn", k=1, refractory_us=500)
    model.fit([noise(0), noise(1), EMPTY], [0, 1, 1], validation=([noise(2)], [0]))
    model.save(tmp_path / "m")
    spiking.write(path := tmp_path / f"copy{suffix}", noise(1, start_us=10**6))
    clips = [Recording(path), *Recording(path).clips(50_000), noise(0), noise(2), EMPTY]
    seen = are_among(clips, spiking.load(tmp_path / "m").training_digests_)
    assert seen.tolist() == [True, True, False, True, False, False]


def test_a_generated_clip_is_not_made_again_for_its_digest():
    made = []
    clip = Recording.generated(lambda: made.append(1) or noise(0), name="a", sensor=EMPTY.sensor)
    second_half = clip.clips(50_000)[1]
    model = Tiny().fit([clip, second_half], [0, 1])
    made.clear()
    assert are_among([clip, second_half], model.training_digests_).all()
    assert not made
    assert second_half.head_digest() == head_digest([noise(0).between(*second_half.span)])


def test_the_stored_digest_never_changes():
    """Worked out from sha256 of t = 0..9 (int64), x = 1 and y = 2 (int16), and p = 1 (a byte)."""
    events = Events(np.arange(50, 60), [1] * 10, [2] * 10, [1] * 10)
    assert head_digest([events]).hex() == "9db95675a4de8aea"


def test_a_file_is_read_again_for_its_digest_only_once_it_has_changed(tmp_path, monkeypatch):
    spiking.write(path := tmp_path / "a.h5", noise(0))
    list((clip := Recording(path)).chunks())
    with monkeypatch.context() as patch:
        patch.delattr("spiking.io.EventFile.chunks")
        assert clip.head_digest() == head_digest([noise(0)])
    path.unlink()
    spiking.write(path, noise(1).between(0, 90_000))
    assert clip.head_digest() == head_digest([noise(1)])
