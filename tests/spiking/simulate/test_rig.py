import numpy as np
import pytest

from spiking import SpikingError, read
from spiking.evaluate.timing import spectrum
from spiking.simulate import DVS, Rig

QUIET = DVS(mismatch=0, leak_hz=0, shot_hz=0)
TEXTURE = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)


def test_the_path_is_the_papers_table_2():
    times_ms = np.array([0, 9, 10, 50, 100, 150, 190, 200, 250])
    path = [[0, 0], [0, 0], [2, -2], [10, -10], [20, 0], [10, 10], [2, 2], [0, 0], [10, -10]]
    assert Rig().offsets(times_ms * 1000).tolist() == path


def test_a_bright_spot_leads_with_on_events():
    picture = np.zeros((20, 40), np.uint8)
    picture[5:8, 28:31] = 255
    events = Rig((40, 20), loops=1, dvs=QUIET).record(picture)
    assert (events.sensor[:2], events.start_us, events.end_us) == ((40, 20), 0, 200_000)
    assert (events.x.mean(), events.y.mean()) == pytest.approx((29, 6), abs=1)
    leg = events.between(0, 50_000)
    on = leg.p == 1
    assert leg.x[on].mean() > leg.x[~on].mean() + 1
    assert leg.y[on].mean() < leg.y[~on].mean() - 1


def test_a_blank_picture_gives_nothing_even_at_its_edges():
    assert not len(Rig((16, 12), dvs=QUIET).record(np.full((5, 9, 3), 200, np.uint8)))


def test_the_seed_fixes_a_recording():
    rig = Rig((16, 16), loops=1)
    assert rig.record(TEXTURE, seed=3) == rig.record(TEXTURE, seed=3) != rig.record(TEXTURE, seed=4)


@pytest.mark.parametrize("refresh_hz", [60, 75])
def test_the_screen_leaves_its_line_in_the_spectrum(refresh_hz):
    events = Rig((32, 32), refresh_hz=refresh_hz).record(TEXTURE)
    assert spectrum(events).line()[0] == pytest.approx(refresh_hz, abs=1)


def test_the_line_is_about_as_deep_as_a_real_monitors(real_data):
    def depth(events):
        hz = spectrum(events).line()[0] + np.linspace(-0.5, 0.5, 11)
        return 2 * np.abs(np.exp(2j * np.pi * hz[:, None] * events.t / 1e6).mean(axis=1)).max()

    real = depth(read(real_data / "mnist_dvs" / "mnist_0_scale04_0001.aedat"))
    assert 0.5 < depth(Rig((32, 32), refresh_hz=75).record(TEXTURE)) / real < 2


def test_cifar_gives_the_papers_event_counts(real_data):
    images = np.load(real_data / "cifar10_images.npz")["images"][::100]
    counts = [np.bincount(Rig().record(image, seed=i).p) for i, image in enumerate(images)]
    assert np.mean(counts, axis=0) == pytest.approx([118_500, 86_551], rel=0.12)


def test_bad_settings_are_refused():
    with pytest.raises(SpikingError, match="loops must be 1 to"):
        Rig(loops=0)
    with pytest.raises(SpikingError, match=r"\(width, height\)"):
        Rig(128)
    with pytest.raises(SpikingError, match="threshold_on"):
        DVS(threshold_on=0)
