"""ROS bags and Event Stream files, written by the packages that own those formats."""

import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest

from benchmarks.event_files import moving_ring
from spiking import Events, Recording, SpikingError, dataset, read
from spiking.data import is_dataset
from spiking.io import DamagedFile, EventFile, ReadOptions, RecordingWarning
from spiking.io.formats import is_bag_folder, is_something_else
from tests.spiking.io.encoders import ROS_ENCODINGS, ros_messages, save_bag

event_stream = pytest.importorskip("event_stream")
pytest.importorskip("rosbags")

RING = moving_ring(500, 346, 260, 0.05)
LONG = moving_ring(40_000, 346, 260, 1)


@pytest.mark.parametrize("encoding", ROS_ENCODINGS)
@pytest.mark.parametrize("storage", ["ROS 1", "SQLITE3", "MCAP"])
def test_a_bag_whole_in_chunks_and_by_time(tmp_path, encoding, storage):
    topics = {"/events": ros_messages(RING, encoding, storage == "ROS 1", 60)}
    path = save_bag(tmp_path / ("a.bag" if storage == "ROS 1" else "a"), topics, storage)
    assert is_bag_folder(str(path)) == (storage != "ROS 1")
    for one in [path, *path.glob("*.db3"), *path.glob("*.mcap")]:
        file = EventFile(str(one), ReadOptions())
        assert file.read() == Events.join(file.chunks(size=70)) == RING
        assert file.read(10_000, 20_000) == RING.between(10_000, 20_000)


def test_a_ros2_bags_folder_is_one_recording_of_a_data_set(tmp_path):
    topics = {"/events": ros_messages(RING, "dvs_msgs", False, 60)}
    bags = [tmp_path / label / "take" for label in ("clap", "wave")]
    for bag in bags:
        bag.parent.mkdir()
        save_bag(bag, topics)
    (tmp_path / "mine.txt").write_text("clap/take 0\nwave/take 1\n")
    for source in tmp_path, f"{tmp_path}/{{label}}/*", tmp_path / "mine.txt":
        data = dataset(source)
        assert [(r.path, r.events()) for r in data.recordings] == [(str(b), RING) for b in bags]
        assert data.labels.tolist() == ["clap", "wave"]
    assert not is_dataset(bags[0])


def test_unix_times_keep_their_microseconds(tmp_path):
    events = Events(RING.t + 1_675_956_550_000_000, RING.x, RING.y, RING.p, 346, 260)
    for encoding in "dvs_msgs", "mono":
        topics = {"/events": ros_messages(events, encoding, True, 60)}
        assert read(save_bag(tmp_path / f"{encoding}.bag", topics)) == events


def test_clips_resume_inside_a_bag(tmp_path):
    path = save_bag(tmp_path / "a.bag", {"/events": ros_messages(LONG, "evt3", True, 3000)})
    assert Events.join(clip.events() for clip in Recording(path).clips(150_000)) == LONG


def test_an_event_message_with_its_fields_in_another_order(tmp_path):
    event = "builtin_interfaces/Time ts\nuint16 y\nuint16 x\nbool polarity"
    topics = {"/events": ros_messages(RING, "dvs_msgs", True, 60, event)}
    assert read(save_bag(tmp_path / "a.bag", topics)) == RING


def test_a_ros2_bag_with_no_message_definitions(tmp_path):
    folder = save_bag(tmp_path / "a", {"/events": ros_messages(RING, "dvs_msgs", False, 60)})
    with closing(sqlite3.connect(path := next(folder.glob("*.db3")))) as database:
        database.executescript("DROP TABLE message_definitions; DROP TABLE schema")
    assert read(path) == RING


def test_one_of_two_topics_must_be_chosen(tmp_path):
    right = moving_ring(300, 240, 180, 0.05)
    topics = {"/left/events": RING, "/right/events": right}
    topics = {name: ros_messages(events, "dvs_msgs", True, 60) for name, events in topics.items()}
    path = save_bag(tmp_path / "a.bag", topics)
    with pytest.raises(SpikingError, match=r"/left/events, /right/events.*--stream"):
        read(path)
    assert (read(path, stream="/left/events"), read(path, stream="right")) == (RING, right)


def test_bad_bags_name_the_cause(tmp_path):
    store, name, messages = ros_messages(RING, "dvs_msgs", True, 60)
    path = save_bag(tmp_path / "a.bag", {"/events": (store, name, [*messages[:2], b"short"])})
    with pytest.raises(DamagedFile, match=r"a\.bag"):
        read(path)
    with pytest.warns(RecordingWarning):
        np.testing.assert_array_equal(read(path, salvage=True).x, RING.x[:120])
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(SpikingError, match="rosbag reindex"):
        read(path)
    other = save_bag(tmp_path / "b.bag", {"/text": (store, "std_msgs/msg/String", [bytes(4)])})
    assert is_something_else(str(other))


@pytest.mark.parametrize("kind", ["dvs", "atis"])
def test_event_stream_is_turned_upright_and_exposures_are_left_out(tmp_path, kind):
    records = np.zeros(len(LONG), getattr(event_stream, f"{kind}_dtype"))
    records["t"], records["x"], records["y"], records["p"] = LONG.t, LONG.x, 259 - LONG.y, LONG.p
    if kind == "atis":
        records = records.repeat(2)
        records["exposure"][::2] = True
    with event_stream.Encoder(path := tmp_path / "a.es", kind, 346, 260) as encoder:
        encoder.write(records)
    assert read(path) == LONG
    assert Events.join(clip.events() for clip in Recording(path).clips(300_000)) == LONG


@pytest.mark.parametrize(
    ("package", "content", "extra"),
    [("rosbags", b"#ROSBAG V2.0\n", "ros"), ("event_stream", b"Event Stream\2\0\0", "es")],
)
def test_a_missing_package_gives_the_install_command(
    tmp_path, monkeypatch, package, content, extra
):
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(SpikingError, match=rf"needs {package}.*pip install '\.\[{extra}\]'"):
        read(tmp_path / "a")
