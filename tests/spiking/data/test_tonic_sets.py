"""The real tonic on local files. Its downloader is replaced, so nothing is fetched."""

import numpy as np
import pytest

from benchmarks import event_files
from spiking import SpikingError, dataset

tonic = pytest.importorskip("tonic")
RING = event_files.moving_ring(300, 34, 34, 0.1)


@pytest.fixture(autouse=True)
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKING_TONIC_FOLDER", str(tmp_path))
    monkeypatch.setattr(tonic.dataset.Dataset, "download", lambda self: None)
    for name in "Train/3/1.bin", "Train/7/1.bin", "Test/7/1.bin":
        (path := tmp_path / "NMNIST" / name).parent.mkdir(parents=True)
        path.write_bytes(event_files.atis(RING))


def test_a_set_by_name_has_its_split_classes_and_size():
    data = dataset("tonic:NMNIST")
    assert data.labels.tolist() == ["3 - three", "7 - seven", "7 - seven"]
    assert data.splits.tolist() == ["train", "train", "test"]
    assert data.recordings[2].events() == RING


def test_gestures_keep_their_users_through_tonic_and_without_it(tmp_path):
    for name in "Train/user01_led/0.npy", "Test/user24_led/10.npy":
        (path := tmp_path / f"DVSGesture/ibmGesture{name}").parent.mkdir(parents=True)
        np.save(path, np.array([[5, 6, 1, 0.5], [7, 8, 0, 2.0]]))
    for data in dataset("tonic:dvsgesture"), dataset(tmp_path / "DVSGesture"):
        assert len(set(data.subjects)) == len(data.classes) == 2
        events = data.recordings[0].events()
        assert (events.t.tolist(), events.x.tolist(), events.width) == ([500, 2000], [5, 7], 128)


def test_an_object_keeps_a_fixed_transform_but_not_a_random_one(tmp_path):
    def opened(transform):
        return dataset(tonic.datasets.NMNIST(str(tmp_path), transform=transform))

    pooled = opened(tonic.transforms.Downsample(spatial_factor=0.5)).recordings[0]
    assert pooled.sensor[:2] == (RING.x.max() // 2 + 1, RING.y.max() // 2 + 1)
    assert all(pooled.events() == pooled.events() for _ in range(20))
    with pytest.raises(SpikingError, match="random transform"):
        opened(tonic.transforms.TimeJitter(100))
    with pytest.raises(SpikingError, match="Events are needed"):
        opened(tonic.transforms.ToFrame((34, 34, 2), n_time_bins=2))


def test_an_unknown_name_and_a_failed_download(monkeypatch):
    def fail(self):
        raise OSError("no network")

    monkeypatch.setattr(tonic.dataset.Dataset, "download", fail)
    with pytest.raises(SpikingError, match=r"no network.*SPIKING_TONIC_FOLDER"):
        dataset("tonic:NMNIST")
    with pytest.raises(SpikingError, match="Choose from"):
        dataset("tonic:SHD")
