import numpy as np
import pytest

from spiking import Events, SpikingError, read
from spiking.io.aedat2_writer import write_aedat2
from tests.event_makers import InChunks, random_events


@pytest.mark.parametrize("size", [(128, 128), (346, 260), (3, 2), (1024, 512)])
def test_events_size_and_span_come_back(tmp_path, size):
    events = random_events(0, 500, *size)
    assert write_aedat2(tmp_path / "a.aedat", InChunks(events)) == 500
    assert read(tmp_path / "a.aedat") == events


def test_spikingjelly_reads_it_as_cifar10_dvs(tmp_path):
    peer = pytest.importorskip("spikingjelly.datasets.cifar10_dvs")
    events = random_events(0, 500, 128, 128)
    write_aedat2(tmp_path / "a.aedat", events, simulated=True)
    found = peer._load_origin_data(tmp_path / "a.aedat")
    # Its reader transposes every file, the real data set's too.
    for ours, theirs in zip("txyp", "tyxp", strict=True):
        assert np.array_equal(getattr(events, ours), found[theirs])


def test_records_equal_a_real_cameras(real_data, tmp_path):
    source = real_data / "mnist_dvs" / "mnist_0_scale04_0001.aedat"
    tail = slice(-8 * write_aedat2(tmp_path / "a.aedat", read(source)), None)
    assert (tmp_path / "a.aedat").read_bytes()[tail] == source.read_bytes()[tail]


@pytest.mark.parametrize(("start_us", "stored_us"), [(2**32 - 5, 2**32 - 5), (10**15, 0), (-7, 0)])
def test_times_beyond_the_clock_keep_their_intervals(tmp_path, start_us, stored_us):
    write_aedat2(
        tmp_path / "a.aedat", Events([start_us, start_us + 9], [0, 1], [0, 0], [0, 1], 3, 2)
    )
    assert read(tmp_path / "a.aedat").t.tolist() == [stored_us, stored_us + 9]


def test_what_the_format_cannot_hold_leaves_no_file(tmp_path):
    with pytest.raises(SpikingError, match="1280x720"):
        write_aedat2(tmp_path / "a.aedat", random_events(0, 5, 1280, 720))
    with pytest.raises(SpikingError, match="pause"):
        write_aedat2(tmp_path / "a.aedat", Events([0, 2**33], [0, 0], [0, 0], [0, 0]))
    assert not list(tmp_path.iterdir())
