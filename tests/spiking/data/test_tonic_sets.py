"""The real tonic on local files. Its downloader is replaced, so nothing is fetched."""

import os
import pickle
import sys

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks import event_files
from spiking import Encoder, Events, SpikingError, dataset, write
from spiking.io import as_array
from tests.data_folders import write_heidelberg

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
        dataset("tonic:MVSEC")


def test_the_order_does_not_depend_on_the_disk(tmp_path, monkeypatch):
    for number in range(4):
        (path := tmp_path / f"NCALTECH101/Caltech101/ant/image_{number}.bin").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(event_files.atis(RING.between(0, 20_000 * (number + 1))))
        (
            path := tmp_path / f"POKERDVS/pips_train/{('cl', 'he')[number % 2]}/{number}.npy"
        ).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.array([[5, number, 1, 1]]))
    monkeypatch.setattr(tonic.datasets.POKERDVS, "_check_exists", lambda self: True)
    walk, orders = os.walk, []
    for reverse in (False, True):

        def ordered_walk(top, reverse=reverse):
            rows = sorted(walk(top), reverse=reverse)
            return [
                (path, folders, sorted(files, reverse=reverse)) for path, folders, files in rows
            ]

        monkeypatch.setattr(os, "walk", ordered_walk)
        sets = dataset("tonic:NCALTECH101"), dataset(tonic.datasets.POKERDVS(str(tmp_path)))
        orders.append([(clip.events(), label) for data in sets for clip, label in data])
    assert orders[0] == orders[1]
    assert [(clip.x[0], label) for clip, label in orders[0][4:]] == [
        (0, "cl"),
        (2, "cl"),
        (1, "he"),
        (3, "he"),
    ]


def test_poker_without_its_archives_is_refused_with_the_cause():
    with pytest.raises(SpikingError, match=r"does not download POKERDVS.*pips_train\.tar\.gz"):
        dataset("tonic:POKERDVS")


def test_asl_dvs_opens_from_its_columns(tmp_path):
    (tmp_path / "ASLDVS/b").mkdir(parents=True)
    columns = {"ts": [9, 4], "x": [239, 3], "y": [0, 170], "pol": [1, 0]}
    savemat(tmp_path / "ASLDVS/b/b_0001.mat", columns, oned_as="column")
    clip, label = dataset("tonic:ASLDVS")[0]
    assert (clip.events(), label) == (Events([4, 9], [3, 239], [9, 179], [0, 1], 240, 180), "b")


def test_cifar10_dvs_needs_no_other_reader(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "aedat", None)
    monkeypatch.setattr(tonic.datasets.CIFAR10DVS, "_check_exists", lambda self: True)
    events = Events([4, 9], [3, 127], [9, 100], [0, 1], 128, 128)
    write(tmp_path / "CIFAR10DVS/cat/cifar10_cat_0.aedat4", events)
    clip, label = dataset("tonic:CIFAR10DVS")[0]
    assert (clip.events(), label) == (events, "cat")
    with pytest.raises(SpikingError, match="pip install aedat"):
        dataset(tonic.datasets.CIFAR10DVS(str(tmp_path), transform=tonic.transforms.Denoise(1)))


@pytest.mark.parametrize(("name", "parts"), [("SHD", "train test"), ("SSC", "train valid test")])
def test_the_heidelberg_sets_equal_tonics_own_reading(tmp_path, name, parts):
    for part in parts.split():
        write_heidelberg(tmp_path / name / f"{name.lower()}_{part}.h5", [1, 0], [7, 8])
    data = dataset(f"tonic:{name}")
    assert (len(set(data.splits)), data.labels[0]) == (len(parts.split()), "eins")
    theirs, ours = getattr(tonic.datasets, name)(str(tmp_path))[1][0], data.recordings[1].events()
    assert (ours.x.tolist(), ours.p.tolist()) == (theirs["x"].tolist(), theirs["p"].tolist())
    np.testing.assert_allclose(ours.t, theirs["t"], atol=1)


def test_a_pipeline_encodes_a_clip_that_it_has_emptied():
    from tonic.transforms import Compose, Denoise

    lonely, denoise = as_array(Events([10**6], [1], [1], [1])), Denoise(filter_time=10_000)
    encoder = pickle.loads(pickle.dumps(Encoder("count", size=(4, 3), bins=5)))
    for steps in [denoise, encoder, np.float32], [denoise, Compose([encoder]), np.float32]:
        for events in lonely, lonely[:0]:
            np.testing.assert_array_equal(
                Compose(steps)(events), np.zeros((5, 2, 3, 4), np.float32), strict=True
            )
    assert Compose([denoise, len])(lonely).shape == (0,)
