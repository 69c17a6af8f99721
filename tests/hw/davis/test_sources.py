import os
import socket
import time
from itertools import islice

import pytest

import spiking
from hw.davis import reader
from hw.davis.sources import open_source
from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from tests.bars import CLASSES, bar, bars

pytest.importorskip("dv_processing")

# No camera is at hand, so this stands in for the library's side of one.
_CAMERA = """
import os, time, types, numpy as np
class Batch(list):
    def numpy(self):
        return np.array(self, dict(names=[*"txyp"], formats=["i8", "i2", "i2", "i1"], itemsize=16))
class Camera:
    batches = [Batch([(5, 345, 259, 1)])]
    def setTimeInterval(self, interval): pass
    def getEventResolution(self): return 346, 260
    def getCameraName(self): return "DAVIS346_" + self.serial
    def isRunning(self): return bool(self.batches)
    def getNextEventBatch(self): return self.batches.pop() if self.batches else None
def opened(serial):
    if serial == "busy": raise RuntimeError("a page of C++")
    if serial == "broken": os.abort()
    Camera.serial = serial
    return Camera()
found = [types.SimpleNamespace(serialNumber=name) for name in ("01", "02", "busy", "broken")]
io = types.SimpleNamespace(camera=types.SimpleNamespace(discover=lambda: found, open=opened))
"""


@pytest.fixture
def cameras(tmp_path, monkeypatch):
    (tmp_path / "dv_processing.py").write_text(_CAMERA)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def rows(events):
    return list(zip(*(getattr(events, name).tolist() for name in "txyp"), strict=True))


def with_events(source):
    return (packet.events for packet in source if len(packet.events))


def test_a_server_s_events_arrive_exactly_and_its_end_is_clean(server):
    sent = rows(bar("down", start_us=1_700_000_000_000_000))
    with open_source(server.address.replace("127.0.0.1", "localhost")) as source:
        source.max_lag_s, packets = 60, with_events(source)
        for at in range(0, 1500, 500):
            server.send(sent[at : at + 500])
        assert rows(Events.join(islice(packets, 3))) == sent
        server.kill()
        assert list(packets) == []
    assert (source.sensor, source.received, source.dropped) == (Sensor(32, 24), 1500, 0)


def test_resets_late_events_and_events_off_the_sensor_are_mended_and_counted(server):
    with open_source(server.address) as source:
        source.max_lag_s = 60
        server.send([(9_000_000, 1, 1, 1), (9_000_001, 32, 1, 1), (9_000_002, 1, -1, 0)])
        server.send([(5, 2, 2, 0), (10, 3, 3, 1)])
        server.send([(8, 4, 4, 1)])
        found = [events.t.tolist() for events in islice(with_events(source), 3)]
    assert (found, source.resets, source.dropped) == ([[9_000_000], [5, 10], [10]], 1, 2)


def test_what_waited_too_long_is_dropped_and_counted_and_a_silence_is_reported(server):
    with open_source(server.address, patience_s=1) as source:
        source.max_lag_s, packets = 0, iter(source)
        server.send([(1, 1, 1, 1), (2, 1, 1, 1)])
        with pytest.warns(UserWarning, match="no event for 1 s"):
            assert not any(len(packet.events) for packet in islice(packets, 40))
        source.max_lag_s = 60
        server.send([(3, 1, 1, 1)])
        assert next(packet.events for packet in packets if len(packet.events)).t.tolist() == [3]
    assert (source.received, source.dropped) == (1, 2)


def test_a_full_backlog_keeps_the_newest_and_counts_the_rest():
    backlog = reader.Backlog(max_events=5)
    for number in range(4):
        backlog.put(reader.EVENTS, bytes(2 * reader.EVENT_BYTES), number)
    backlog.put(reader.ENDED)
    taken = [backlog.take() for _ in range(4)]
    assert [(arrived, dropped) for (_, _, arrived), dropped in taken[:2]] == [(2, 4), (3, 0)]
    assert [message[0] for message, _ in taken[2:]] == [reader.ENDED, reader.IDLE]


def test_a_refused_connection_is_named(free_port):
    with pytest.raises(SpikingError, match=f"localhost:{free_port}: No DV event server"):
        open_source(f"tcp://localhost:{free_port}")


def test_a_server_that_never_greets_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(SpikingError, match=r"has not answered for 0\.3 s"):
            open_source(address, patience_s=0.3)


def test_a_server_that_never_sends_an_event_is_given_up(server):
    refusal = pytest.raises(SpikingError, match="has sent no event for 1 s")
    with open_source(server.address, patience_s=1) as source, refusal:
        list(source)


def test_no_camera_is_said_plainly():
    with pytest.raises(SpikingError, match="No camera was found"):
        open_source()


@pytest.mark.parametrize(("name", "opened"), [("davis", "01"), ("davis:02", "02")])
def test_a_camera_is_chosen_and_its_unplugging_is_an_error(cameras, name, opened):
    with open_source(name) as source:
        source.max_lag_s, packets = 60, with_events(source)
        assert (source.camera, rows(next(packets))) == (f"DAVIS346_{opened}", [(5, 345, 259, 1)])
        with pytest.raises(SpikingError, match="The camera stopped"):
            next(packets)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("davis:03", "Choose from: 01, 02"),
        ("davis:busy", "Close other programs"),
        ("davis:broken", "dv-processing crashed"),
        ("tcp://127.0.0.1", "is not an address"),
        ("tcp://127.0.0.1:99999", "is not an address"),
        ("davis346", "There is no file davis346"),
    ],
)
def test_a_source_that_cannot_be_opened_says_why(cameras, name, message):
    with pytest.raises(SpikingError, match=message):
        open_source(name)


@pytest.mark.parametrize("fast", [False, True])
def test_a_file_is_replayed_whole(tmp_path, fast):
    spiking.write(path := tmp_path / "bars.aedat4", bars(CLASSES))
    with open_source(path, fast=fast) as source:
        source.max_lag_s, began = 60, time.perf_counter()
        assert Events.join(packet.events for packet in source) == spiking.read(path)
    assert fast or time.perf_counter() - began > 0.159
