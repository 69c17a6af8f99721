import numpy as np
import pytest

from spiking import Events, SpikingError, read, write
from tests.event_makers import InChunks, random_events


@pytest.mark.parametrize("size", [(128, 128), (346, 260), (3, 2), (1024, 512)])
def test_events_size_and_span_come_back(tmp_path, size):
    events = random_events(0, 500, *size)
    assert write(tmp_path / "a.aedat", InChunks(events)) == 500
    assert read(tmp_path / "a.aedat") == events


def test_spikingjelly_reads_it_as_cifar10_dvs(tmp_path):
    peer = pytest.importorskip("spikingjelly.datasets.cifar10_dvs")
    events = random_events(0, 500, 128, 128)
    write(path := tmp_path / "cifar10_cat_0.aedat", events, simulated=True)
    found = peer._load_origin_data(path)
    for column in "txyp":
        assert np.array_equal(getattr(events, column), found[column])
    assert read(path) == read(path.rename(tmp_path / "renamed.aedat")) == events


def test_our_file_that_is_not_transposed_stays_so_under_a_cifar10_dvs_name(tmp_path):
    write(path := tmp_path / "a.aedat", events := random_events(0, 500, 128, 128))
    assert read(path.rename(tmp_path / "cifar10_cat_0.aedat")) == events


def test_records_equal_a_real_cameras(real_data, tmp_path):
    source = real_data / "mnist_dvs" / "mnist_0_scale04_0001.aedat"
    tail = slice(-8 * write(tmp_path / "a.aedat", read(source)), None)
    assert (tmp_path / "a.aedat").read_bytes()[tail] == source.read_bytes()[tail]


@pytest.mark.parametrize(("start_us", "stored_us"), [(2**32 - 5, 2**32 - 5), (10**15, 0), (-7, 0)])
def test_times_beyond_the_clock_keep_their_intervals(tmp_path, start_us, stored_us):
    write(tmp_path / "a.aedat", Events([start_us, start_us + 9], [0, 1], [0, 0], [0, 1], 3, 2))
    assert read(tmp_path / "a.aedat").t.tolist() == [stored_us, stored_us + 9]


def test_what_the_format_cannot_hold_leaves_no_file(tmp_path):
    with pytest.raises(SpikingError, match="1280x720"):
        write(tmp_path / "a.aedat", random_events(0, 5, 1280, 720))
    with pytest.raises(SpikingError, match="pause"):
        write(tmp_path / "a.aedat", Events([0, 2**33], [0, 0], [0, 0], [0, 0]))
    assert not list(tmp_path.iterdir())
